const ANSWERS = {
  sold: "Sold! It is yours.",
  sold_out: "Sold out.",
  limit_reached: "This name has bought one already.",
  busy: "Busy: nothing was bought. Try again.",
  unknown: "No answer: you may have it. Press again to find out.",
};
const $ = (id) => document.getElementById(id);
const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
let key = newKey();

async function buy(buyer) {
  const request = { method: "POST", headers: { "Idempotency-Key": key }, body: JSON.stringify({ buyer }) };
  try {
    return await (await fetch("/seckill/item1", request)).json();
  } catch {
    return { outcome: "unknown" };
  }
}

$("shop").onsubmit = async (event) => {
  event.preventDefault();
  $("buy").disabled = true;
  $("answer").textContent = "";
  const { outcome, detail } = await buy($("buyer").value.trim());
  // The same key makes the retry of an unknown purchase safe.
  if (outcome !== "unknown") key = newKey();
  $("answer").className = outcome;
  $("answer").textContent = ANSWERS[outcome] ?? detail;
  $("buy").disabled = false;
};

async function showStock() {
  const item = await fetch("/items/item1").then((response) => response.json()).catch(() => ({}));
  $("stock").textContent = item.stock?.toLocaleString("en") ?? "–";
  setTimeout(showStock, 1000);
}
showStock();
