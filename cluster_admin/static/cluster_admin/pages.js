// Conveniences only: every page works without this script.

// The cluster applies a repeated form once, but only its first reply shows a new token.
const REPEAT_MS = 2000;
let sentAt = -REPEAT_MS;
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (event.timeStamp - sentAt < REPEAT_MS) event.preventDefault();
  else sentAt = event.timeStamp;
});

for (const button of document.querySelectorAll("[data-copy]")) {
  button.hidden = !navigator.clipboard;
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(document.getElementById(button.dataset.copy).textContent);
    button.value = "Copied";
  });
}

const name = document.querySelector("#id_key[autofocus]");
name?.setSelectionRange(name.value.length, name.value.length);
