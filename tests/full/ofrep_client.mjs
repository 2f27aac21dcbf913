// Evaluates the cases on standard input through OFREP, and prints each value with its error code.
import { readFileSync } from "node:fs";
import { OFREPProvider } from "@openfeature/ofrep-provider";
import { OpenFeature } from "@openfeature/server-sdk";

const headers = [["Authorization", `Bearer ${process.env.RAFTSTORE_TOKEN}`]];
await OpenFeature.setProviderAndWait(new OFREPProvider({ baseUrl: process.env.RAFTSTORE_URL, headers }));
const client = OpenFeature.getClient();
const getters = {
  boolean: (key, context) => client.getBooleanDetails(key, false, context),
  string: (key, context) => client.getStringDetails(key, "?", context),
  integer: (key, context) => client.getNumberDetails(key, -9, context),
  float: (key, context) => client.getNumberDetails(key, -9, context),
  object: (key, context) => client.getObjectDetails(key, { "?": 0 }, context),
};

const answers = [];
for (const [key, kind, id, attributes] of JSON.parse(readFileSync(0, "utf8"))) {
  const found = await getters[kind](key, { ...attributes, ...(id && { targetingKey: id }) });
  answers.push([found.value, found.errorCode ?? null]);
}
console.log(JSON.stringify(answers));
