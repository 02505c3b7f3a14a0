// Draws /state a few times a second, and sends each click to /command.
// Text only ever reaches the page as text nodes, so a buyer's name cannot become markup.

const POLL_MS = 300, TIMELINE_MS = 30_000, COMPLAINT_MS = 6_000;
const FAULTS = { kill: "killed", pause: "frozen", partition: "cut off from its stores" };

const $ = (id) => document.getElementById(id);
const form = $("controls").elements;
const count = (n) => Math.round(n).toLocaleString("en");
const span = (us) => us < 1e6 ? `${Number((us / 1e3).toPrecision(2))} ms` : `${(us / 1e6).toFixed(1)} s`;
const nodeName = (index) => `node-${index + 1}`;
let shown = {}, complaint = { until: 0 };

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

async function call(path, options) {
  const headers = { Authorization: `Bearer ${location.hash.slice(1)}` };
  const response = await fetch(path, { headers, ...options });
  if (response.status === 401) throw new Error("Open the whole address that loadtest up printed, with what follows #");
  if (!response.ok) throw new Error((await response.json()).detail);
  return response;
}

async function command(what) {
  document.body.classList.add("waiting");
  try {
    await call("/command", { method: "POST", body: JSON.stringify(what) });
    complaint.until = 0;
  } catch (error) {
    complaint = { text: `Not done: ${error.message}`, until: Date.now() + COMPLAINT_MS };
  }
  document.body.classList.remove("waiting");
}

function terms() {
  const stock = Number(form.stock.value) || null, work_ms = Number(form.work_ms.value);
  return { strategy: form.strategy.value, stock, work_ms, scheduler: form.scheduler.value };
}

function choose(select, value) {
  const known = [...select.options].some((option) => option.value === String(value));
  if (!known) select.add(new Option(count(value), value));
  select.value = value;
}

// The form is set only when the server's side changes, so that it never undoes a choice being made.
function drawControls(state) {
  if (state.session !== shown.session) {
    for (const [name, value] of Object.entries(state.terms)) choose(form[name], value ?? "");
  }
  if (state.crowd !== shown.crowd) choose(form.crowd, state.crowd);
}

function drawBanner(className, verdict, headline, news) {
  $("banner").className = className;
  $("verdict").textContent = verdict;
  $("headline").textContent = headline;
  $("news").textContent = news;
}

function drawVerdict({ sale, scheduler, terms, news }) {
  const verdict = ["fail", "inconclusive", "pass"].find((v) => [sale.verdict, scheduler.verdict].includes(v));
  const checks = [...sale.checks, ...scheduler.checks];
  const violated = checks.filter((check) => check.status === "violated");
  const unmade = checks.filter((check) => check.status === "unmade");
  const example = violated[0]?.counterexamples[0];
  const headline = example?.summary ?? unmade[0]?.note ?? (verdict === "pass" ? "no oversell, and no job started twice" : "starting");
  const setup = `${terms.strategy} sale, ${terms.scheduler} scheduler. ${news}`;
  drawBanner(verdict, verdict, headline, Date.now() < complaint.until ? complaint.text : setup);

  // A counterexample needs the room that the other checks would take.
  const held = (judged, most) => judged.checks.filter((check) => check.status === "held").slice(0, most);
  const listed = example ? violated.slice(0, 3) : [...unmade.slice(0, 1), ...held(sale, 5), ...held(scheduler, 3)].slice(0, 8);
  const found = (check) => check.violations ? `${count(check.violations)} found` : check.note ?? count(check.examined);
  const holding = checks.filter((check) => check.status === "held").length;
  $("proof-title").textContent = `${holding} checks hold${example ? `, and ${violated.length} failed` : ""}`;
  $("checks").replaceChildren(...listed.map((check) => element("li", check.status, check.name, " ", element("small", "", `(${found(check)})`))));
  $("steps").replaceChildren(...(example?.steps ?? []).map(({ at_us, who, what }) =>
    element("tr", "", ...[`${(at_us / 1e6).toFixed(2)} s`, who, what].map((text) => element("td", "", text)))));
}

function drawFigures({ stock, total, terms, seconds: [last] }) {
  $("stock").textContent = count(stock);
  $("sold").textContent = count(total - stock);
  $("total").textContent = terms.stock ? `sold of ${count(total)}` : "sold";
  $("stock").className = $("sold").className = stock < 0 ? "oversold" : "";
  for (const kind of ["sold", "refused", "failed"]) $(`rate-${kind}`).textContent = count(last?.[kind] ?? 0);
  for (const p of ["p50", "p99"]) $(p).textContent = last?.[`${p}_us`] ? span(last[`${p}_us`]) : "–";
}

function drawTraffic({ seconds, buyers }) {
  const peak = Math.max(0, ...seconds.map((s) => s.sold + s.refused + s.failed));
  $("peak").textContent = peak ? `peak ${count(peak)}/s` : "choose a crowd, or buy";
  $("chart").replaceChildren(...seconds.flatMap((second, age) => {
    let y = 1;
    return ["sold", "refused", "failed"].filter((kind) => second[kind]).map((kind) => {
      const bar = document.createElementNS("http://www.w3.org/2000/svg", "rect"), height = second[kind] / peak;
      const shape = { class: kind, x: 59 - age, y: y -= height, width: 0.85, height };
      for (const [name, value] of Object.entries(shape)) bar.setAttribute(name, value);
      return bar;
    });
  }));
  $("buyers").replaceChildren(buyers.length ? "Sold to " : "", ...buyers.map((name) => element("bdi", "", name)));
}

// The buttons are made once: replacing one between press and release would lose the click.
function nodeRow(node) {
  const row = $("node").content.firstElementChild.cloneNode(true);
  row.querySelector("b").textContent = nodeName(node);
  for (const button of row.querySelectorAll("button")) {
    const { fault } = button.dataset;
    button.onclick = () => command(fault ? { inject: { fault, node } } : { heal: { node } });
  }
  return $("nodes").appendChild(row);
}

function drawNodes({ nodes }) {
  nodes.forEach(({ fault, ready, partitions }, index) => {
    const row = $("nodes").children[index] ?? nodeRow(index);
    const working = `up${partitions ? `, ${partitions} job locks` : ""}`;
    row.className = `node n${index} ${fault || !ready ? "struck" : ""}`;
    row.querySelector("span").textContent = FAULTS[fault] ?? (ready ? working : "not ready");
    for (const button of row.querySelectorAll("button")) button.hidden = !fault === !button.dataset.fault;
  });
}

function drawLocks({ locks }) {
  const chip = ({ held, node }) => element("b", `n${node}`, !held ? "free" : node === null ? "held" : nodeName(node));
  const detail = ({ held, token, expires_in_us, waiters }) => !held ? "" :
    `${token ? `token ${token}` : "no token"}, TTL ${(expires_in_us / 1e6).toFixed(1)} s${waiters ? `, ${waiters} waiting` : ""}`;
  const row = (lock, ...more) => Object.assign(element("div", lock.held ? "lock" : "lock free", chip(lock), ...more), { title: `${lock.name} ${detail(lock)}` });
  if (!locks) return $("locks").replaceChildren();
  const [only] = locks, many = locks.length > 1;
  $("locks").className = many ? "many" : "";
  if (many) $("locks").replaceChildren(...locks.map((lock) => row(lock)));
  else if (only) $("locks").replaceChildren(element("p", "", `Holder of ${only.name}`), row(only, element("span", "", detail(only))));
  else $("locks").replaceChildren(element("p", "", "This strategy takes no lock"));
}

function drawJobs({ jobs, marks }) {
  const start = Date.now() - TIMELINE_MS, percent = (ms) => `${ms / TIMELINE_MS * 100}%`;
  $("timeline").replaceChildren(...Array.from({ length: jobs }, (_, job) => {
    const recent = marks.filter((mark) => mark.job === job && mark.to_unix_ms > start);
    const bars = recent.map(({ node, outcome, from_unix_ms, to_unix_ms }) => {
      const bar = element("i", `n${node} ${outcome}`);
      Object.assign(bar.style, { left: percent(from_unix_ms - start), width: percent(to_unix_ms - from_unix_ms) });
      return bar;
    });
    const token = recent.findLast((mark) => mark.token)?.token;
    return [element("span", "", `job-${job}`), element("div", "track", ...bars), element("small", "", token ? `token ${token}` : "")];
  }).flat());
}

function drawInvitation({ invitation: { elsewhere, qr_code } }) {
  if (!qr_code || shown.invitation?.qr_code === qr_code) return;
  $("invitation").hidden = false;
  $("qr-code").src = `data:image/svg+xml,${encodeURIComponent(qr_code)}`;
  $("address").textContent = new URL(elsewhere[0]).host;
}

async function poll() {
  try {
    const state = await (await call("/state", { signal: AbortSignal.timeout(5_000) })).json();
    for (const draw of [drawControls, drawVerdict, drawFigures, drawTraffic, drawNodes, drawLocks, drawJobs, drawInvitation]) draw(state);
    shown = state;
    document.body.classList.remove("offline");
  } catch (error) {
    document.body.classList.add("offline");
    drawBanner("", "offline", error.name === "Error" ? error.message : "loadtest up does not answer", "");
  }
  setTimeout(poll, POLL_MS);
}

$("start").onclick = () => command({ start: terms() });
$("pause-holder").onclick = () => command({ pause_holder: terms() });
form.crowd.onchange = () => command({ crowd: Number(form.crowd.value) });
poll();
