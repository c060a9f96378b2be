// Balances and transfers. Amounts travel as text, so that no float ever rounds one.

import { element, list, live } from "./page.js";

const form = document.getElementById("transfer");
const dollars = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" });

function row(label, amount) {
  return element("li", {}, element("span", {}, label), element("b", {}, dollars.format(amount)));
}

function offer(select, accounts, preferred) {
  const chosen = select.value;
  select.replaceChildren(...accounts.map(({ id, name }, n) => new Option(name, id, n === preferred)));
  select.value = chosen || accounts[preferred]?.id;
}

// The key changes only after a success, so sending again after a lost answer cannot pay twice.
function renewKey() {
  form.idempotency_key.value = crypto.getRandomValues(new BigUint64Array(2)).join("-");
}
renewKey();
form.addEventListener("reset", renewKey);

const showAccounts = list("accounts", ({ name, balance }) => row(name, balance));
live("accounts", "select=id,name,balance::text&order=id", (accounts) => {
  showAccounts(accounts);
  offer(form.payer, accounts, 0);
  offer(form.payee, accounts, 1);
});

live(
  "transfers",
  "select=id,amount::text,payer:payer_id(name),payee:payee_id(name)&order=id.desc&limit=10",
  list("transfers", ({ payer, payee, amount }) => row(`${payer.name} → ${payee.name}`, amount)),
);
