// Asks before a change, makes it, and reports the outcome.

import { byId, render } from "./dom.js";
import { sentence } from "./format.js";

const dialog = byId("confirm");
const form = dialog.querySelector("form");
const { target, duration, reason, proceed, cancel } = form.elements;
let toastTimer;

export function toast(message) {
  render(byId("toast"), message);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => render(byId("toast")), 6000);
}

function offer(input, field) {
  input.closest("label").hidden = input.disabled = !field;
  input.value = field?.value ?? "";
  input.required = Boolean(field?.required);
  input.placeholder = field?.placeholder ?? "";
}

function setBusy(busy) {
  proceed.disabled = cancel.disabled = busy;
  dialog.oncancel = busy ? (event) => event.preventDefault() : null;
}

// `fields` names the inputs to show. `act` gets their values and returns the
// sentence that reports success; if it fails, the dialog stays with the error.
export function confirmChange({ title, text, verb, dangerous, fields = {}, act }) {
  render(byId("confirm-title"), title);
  render(byId("confirm-text"), text);
  render(byId("confirm-error"));
  render(proceed, verb);
  proceed.className = dangerous ? "danger" : "primary";
  offer(target, fields.target);
  offer(duration, fields.duration);
  offer(reason, fields.reason);
  form.onsubmit = async (event) => {
    event.preventDefault();
    setBusy(true);
    try {
      const [client, lasts, why] = [target, duration, reason].map((input) => input.value.trim() || undefined);
      toast(await act({ target: client, duration: lasts, reason: why }));
      dialog.close();
      dispatchEvent(new Event("guard-changed"));
    } catch (error) {
      render(byId("confirm-error"), sentence(error.message));
      if (!dialog.open) toast(sentence(error.message)); // a second Escape closes it regardless
    }
    setBusy(false);
    if (dialog.open) proceed.focus();
  };
  dialog.showModal();
}

cancel.onclick = () => dialog.close();
