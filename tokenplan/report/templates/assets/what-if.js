// The sliders. Every figure comes from plan.json's `what_if`: this only adds up the effects of the prices, and takes
// the cheapest of the best standing, as simulator/cost/what_if.py does.
const whatIf = JSON.parse(document.getElementById("what-if-data").textContent);
const demandSlider = document.getElementById("demand");
const priceSliders = whatIf.prices.map((_, index) => document.getElementById(`price${index}`));
const sliders = new Map([[demandSlider, whatIf.demand], ...priceSliders.map((input, index) => [input, whatIf.prices[index]])]);
const stopOf = (input) => sliders.get(input).stops[input.valueAsNumber];
const placeOf = (name) => whatIf.prices.findIndex((slider) => slider.name === name);

// The data is packed into arrays, as brief/sliders.py describes.
function priced([replicas, planned, effects]) {
  let totals = planned;
  for (const [place, added] of effects) {
    const { multiple } = stopOf(priceSliders[place]);
    const next = Math.max(added.findIndex(([step]) => step >= multiple), 1);
    const [low, atLow] = added[next - 1];
    const [high, atHigh] = added[next];
    const share = (multiple - low) / (high - low);
    totals = totals.map((amount, at) => amount + atLow[at] + (atHigh[at] - atLow[at]) * share);
  }
  return { replicas, ...Object.fromEntries(whatIf.amounts.map((name, at) => [name, totals[at]])) };
}

// Rounding lets equal costs tie, and then the first in the study wins.
const deciding = (row) => Number(row[whatIf.deciding].toPrecision(9));

function ranked(atDemand) {
  const rows = atDemand.candidates.map(([name, verdict, standing, choices]) => {
    const [cheapest] = choices.map(priced).sort((a, b) => deciding(a) - deciding(b));
    return { name, verdict, standing, ...cheapest };
  });
  const standing = (row) => row.standing ?? Number.MAX_SAFE_INTEGER;
  return rows.sort((a, b) => standing(a) - standing(b) || deciding(a) - deciding(b));
}

function written(amount, decimals) {
  return amount.toLocaleString("en-US", { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
}
const money = (amount) => (Math.abs(amount) < 0.005 ? "0" : written(amount, Math.abs(amount) < 10 ? 2 : 0));
const threeDigits = (amount) => written(amount, Math.min(Math.max(2 - Math.floor(Math.log10(amount.toPrecision(3))), 0), 20));

function tableRow(row, demand, isInterpolated) {
  const about = isInterpolated ? "≈ " : "";
  const millions = whatIf.millions[placeOf(row.name)] * demand;
  const cells = [
    about + money(row[whatIf.deciding]),
    about + money(row.mean_month),
    about + money(row.first_month),
    millions ? about + threeDigits(row.mean_month / millions) : "–",
    about + money(row.up_front),
    about + money(row.cash),
    row.replicas === null ? "–" : about + written(row.replicas, 0),
    row.verdict,
  ];
  const line = document.createElement("tr");
  line.appendChild(document.createElement("th")).textContent = row.name;
  for (const text of cells) line.insertCell().textContent = text;
  line.lastChild.className = row.verdict;
  return line;
}

function marginOver(first, second, isInterpolated) {
  const margin = deciding(second) - deciding(first);
  const about = isInterpolated(first) || isInterpolated(second) ? "about " : "";
  if (margin === 0) return `, and ${second.name} costs ${about}the same`;
  return `, by ${about}${money(margin)} in present cost over ${second.name}`;
}

function leaderSentence([first, ...others], isInterpolated) {
  if (first.standing === null) return "At these values every candidate is ruled out.";
  const rivals = others.filter((row) => row.standing !== null);
  let text = `At these values ${first.name} leads`;
  if (rivals[0]?.standing === first.standing) text += marginOver(first, rivals[0], isInterpolated);
  const [cheaper] = rivals.filter((row) => deciding(row) < deciding(first)).sort((a, b) => deciding(a) - deciding(b));
  return cheaper ? `${text}. ${cheaper.name} would cost less, but is not as well proven.` : `${text}.`;
}

function showWhatIf() {
  for (const input of sliders.keys()) {
    document.querySelector(`output[for=${input.id}]`).textContent = stopOf(input).label;
    input.setAttribute("aria-valuetext", stopOf(input).label);
  }
  const atDemand = whatIf.at_demands[demandSlider.valueAsNumber];
  const pricesMoved = priceSliders.some((input) => stopOf(input).multiple !== 1);
  const isInterpolated = (row) =>
    row.replicas !== null && (!atDemand.simulated || (pricesMoved && whatIf.overflows.includes(row.name)));
  const rows = ranked(atDemand);
  document.getElementById("what-if-leader").textContent = rows.length ? leaderSentence(rows, isInterpolated) : "At this demand no candidate has a cost.";
  document.getElementById("what-if-rows").replaceChildren(...rows.map((row) => tableRow(row, atDemand.demand, isInterpolated(row))));
  document.getElementById("what-if-interpolated").hidden = !rows.some(isInterpolated);
}

const panel = document.getElementById("what-if");
panel.addEventListener("input", showWhatIf);
document.getElementById("what-if-reset").addEventListener("click", () => {
  for (const input of sliders.keys()) input.value = input.defaultValue;
  showWhatIf();
});
panel.hidden = false;
showWhatIf();
