"""A person at the admin, over plain HTTP: opens pages, and sends their forms as a browser would."""

from html.parser import HTMLParser

import httpx

PASSWORD = "a long first password"


class Page(HTMLParser):
    def __init__(self, visitor, response):
        super().__init__()
        self.visitor, self.response = visitor, response
        self.status, self.html, self.url = response.status_code, response.text, response.url
        self.links, self.buttons, self.controls = [], {}, {}
        self._words, self._form, self._open = [], None, None
        self.feed(self.html)
        self.text = " ".join("".join(self._words).split())

    def __contains__(self, text):
        return text in self.text

    def __repr__(self):
        return f"<{self.status} {self.url}: {self.text[:3000]}>"

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        if tag not in ("mark", "a", "code", "strong", "time"):
            self._words.append(" ")
        if tag == "form":
            self._form = given | {"fields": {}}
        elif tag in ("a", "button", "textarea", "select"):
            self._open = given, len(self._words)
        elif tag == "datalist":
            self._open = None
        elif tag == "option" and self._open:
            fields, name = self._form["fields"], self._open[0]["name"]
            if "selected" in given or name not in fields:
                fields[name] = given["value"]
        elif tag == "input" and given.get("type") == "submit":
            self.buttons.setdefault(given["value"], (self._form, given))
        elif tag == "input" and given.get("name") == "kept":
            self._form["fields"].setdefault("kept", []).append(given["value"])
        elif tag == "input" and "name" in given and "disabled" not in given:
            is_box = given["type"] in ("checkbox", "radio")
            if given["type"] != "file" and (not is_box or "checked" in given):
                self._form["fields"][given["name"]] = given.get("value", "on" if is_box else "")
        if tag in ("input", "textarea", "select") and "name" in given:
            self.controls[given["name"]] = given | {"tag": tag}

    def handle_endtag(self, tag):
        if tag in ("a", "button", "textarea") and self._open:
            given, start = self._open
            text = "".join(self._words[start:])
            if tag == "a":
                self.links.append((" ".join(text.split()), given["href"]))
            elif tag == "button":
                self.buttons.setdefault(" ".join(text.split()), (self._form, given))
            else:
                self._form["fields"][given["name"]] = text.removeprefix("\n")

    def handle_data(self, data):
        self._words.append(data)

    def fields(self, button):
        return self.buttons[button][0]["fields"]

    def follow(self, text):
        found = [href for label, href in self.links if label == text]
        assert found, f"no link {text!r} in {self}"
        return self.visitor.open(self.url.join(found[0]))

    def press(self, button, files=None, **typed):
        """A field's name has `_` for `-` after a form's prefix: `k0_value`. None unticks a box."""
        assert button in self.buttons, f"no button {button!r} in {self}"
        form, pressed = self.buttons[button]
        names = {name.replace("-", "_"): name for name in self.controls}
        data = form["fields"] | {names[name]: value for name, value in typed.items()}
        if "name" in pressed:
            data[pressed["name"]] = pressed.get("value", "")
        data = {name: _as_sent(value) for name, value in data.items() if value is not None}
        url = self.url.join(form.get("action") or "")
        if form.get("method") != "post":
            return self.visitor.open(url, **data)
        return Page(self.visitor, self.visitor.http.post(url, data=data, files=files))


def _as_sent(value):
    return value if isinstance(value, list) else str(value).replace("\r\n", "\n").replace("\n", "\r\n")


class Visitor:
    def __init__(self, url, cookies=None, verify=False, transport=None):
        self.http = httpx.Client(
            base_url=f"{url}/admin/cluster_admin/",
            headers={"Origin": url},
            cookies=cookies,
            follow_redirects=True,
            timeout=30,
            trust_env=False,
            verify=verify,
            transport=transport,
        )

    def open(self, path, **query):
        return Page(self, self.http.get(path, params=query or None))

    def log_in(self, username, password):
        return self.open("../login/").press("Log in", username=username, password=password)

    def at(self, node):
        """With a copy of this session, at another node."""
        return Visitor(node.url, httpx.Cookies(self.http.cookies))
