// Asks why a client is refused, and keeps the answer current while it is shown.

import { confirmExempt, confirmReset } from "./actions.js";
import { post } from "./api.js";
import { byId, el, render } from "./dom.js";
import { clockToSecond, sentence } from "./format.js";
import { arrive } from "./navigation.js";
import { Pager, action, empty, notice, selectedName } from "./parts.js";
import { inPageTerms, showExplanation } from "./verdicts.js";

// Asking thousands of policies takes a while, so it is repeated less often.
const restFactor = 10;
const longestRest = 15000;
const form = byId("explain");
const fields = form.elements;
const output = byId("explanation");
const [pager, fold] = [new Pager(8, draw), new Pager(8, draw)];

// The question is kept apart from the form, in which the next may be half typed.
let question, about, explanation, answeredAt, failure;
let notBefore = 0;
// Only the latest request may draw.
let requests = 0;

// Explains a client that a policy has objected to. Where it was going is not known.
export function explain(address, hashedKey, policy) {
  form.reset();
  [fields.address.value, fields.key.value] = [address, hashedKey];
  arrive(byId("explain-card"));
  submit(policy);
}

// Reads lines such as "Name: value". The server judges the names.
function pairs(field, separator, example) {
  const entries = field.value.split("\n").filter((line) => line.trim()).map((line) => {
    const at = line.indexOf(separator);
    if (at < 1) throw new Error(`a line under ${field.dataset.label} has no “${separator}”: write one such as ${example}`);
    return [line.slice(0, at).trim(), line.slice(at + 1).trim()];
  });
  return Object.fromEntries(entries);
}

function readForm() {
  const [address, url, key, method, agent, peer] = ["address", "url", "key", "method", "agent", "peer"].map((name) => fields[name].value.trim() || undefined);
  const headers = { ...pairs(fields.headers, ":", "X-Plan: pro"), ...(agent && { "User-Agent": agent }) };
  return { address, url, key, method, peer, headers, attributes: pairs(fields.attributes, "=", "form:user=ann") };
}

function clear() {
  [question, explanation, failure] = [];
  requests++;
  pager.rewind();
  fold.close();
  draw();
}

function submit(policy) {
  clear();
  try {
    [question, about] = [readForm(), policy];
  } catch (error) {
    failure = error;
  }
  if (question && !question.address && !question.key) [question, failure] = [undefined, new Error("give the client's address, or a key")];
  if (question?.address) ask();
  draw();
}

async function ask() {
  const [mine, started] = [++requests, performance.now()];
  notBefore = Infinity;
  const answer = await post("explain", question).catch((error) => error);
  if (mine !== requests) return;
  const [now, isFirst] = [performance.now(), !explanation && !failure];
  failure = answer instanceof Error ? answer : undefined;
  notBefore = now + (failure ? 0 : Math.min(restFactor * (now - started), longestRest));
  if (failure?.status === 400 && !explanation) question = undefined; // asking again would only fill Caddy's log
  if (!failure) {
    if (isFirst && question.url && answer.policies.some(({ needs }) => needs)) byId("explain-more").open = true;
    [explanation, answeredAt] = [answer, Date.now()];
  }
  output.classList.toggle("outdated", Boolean(failure && explanation));
  draw();
  // On a phone the form alone fills the screen.
  if (isFirst) output.scrollIntoView({ block: "nearest" });
}

// Time, the client's own requests and other operators all change the answer.
export function refreshExplanation() {
  if (question?.address && performance.now() >= notBefore) ask();
}

function useKey(key) {
  fields.key.value = key;
  submit(about);
}

const keyAlone = (key) => [
  notice("idle", "An explanation needs the client's address too. A key can be reset or exempted without it."),
  el("div", { class: "remedies" }, action("Reset", "the key", () => confirmReset({ target: key })), action("Exempt", "the key", () => confirmExempt(key))),
];

function draw() {
  byId("explain-clear").hidden = !question && !failure;
  render(byId("explain-time"), explanation ? `As of ${clockToSecond(answeredAt)}` : "It spends and counts nothing.");
  render(byId("verdict"), explanation?.summary, failure && sentence(inPageTerms(failure.message)));
  if (!explanation) output.classList.remove("outdated");
  render(output,
    failure && el("div", { class: "failure", "data-key": "failure" },
      notice("bad", explanation && el("b", {}, "This may be out of date. "), sentence(inPageTerms(failure.message)))),
    explanation ? showExplanation(explanation, { key: question.key, first: about, pager, fold, useKey })
      : question && !failure && (question.address ? empty("Asking…") : keyAlone(question.key)));
}

form.onsubmit = (event) => {
  event.preventDefault();
  submit(selectedName());
};
byId("explain-clear").onclick = () => {
  form.reset();
  clear();
  fields.address.focus();
};
// From the moment of a change, the old answer is not to be believed.
addEventListener("guard-changed", () => {
  if (!question?.address) return;
  output.classList.add("outdated");
  ask();
});
