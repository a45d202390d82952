const chosen = (name) => document.getElementById(name)?.value ?? "0";

// A chart is drawn when it is first shown, since a hidden one has no size.
function show() {
  for (const name of ["scenario", "headroom"]) {
    for (const part of document.querySelectorAll(`[data-${name}]`)) part.hidden = part.dataset[name] !== chosen(name);
  }
  for (const chart of document.querySelectorAll(".chart:not(.js-plotly-plot)")) {
    if (chart.closest("[hidden]")) continue;
    const { data, layout } = JSON.parse(chart.dataset.figure);
    chart.style.height = `${layout.height ?? 380}px`;
    Plotly.newPlot(chart, data, layout, { responsive: true, displayModeBar: false });
  }
  fit();
}

function fit() {
  for (const chart of document.querySelectorAll(".js-plotly-plot")) {
    if (!chart.closest("[hidden]") && chart.clientWidth) Plotly.relayout(chart, { width: chart.clientWidth });
  }
}

// The choice stands in the address, so that a link opens the same view.
const asked = new URLSearchParams(location.hash.slice(1));
for (const control of document.querySelectorAll("select")) {
  if ([...control.options].some((option) => option.value === asked.get(control.id))) control.value = asked.get(control.id);
  control.addEventListener("change", () => {
    history.replaceState(null, "", `#scenario=${chosen("scenario")}&headroom=${chosen("headroom")}`);
    show();
  });
}
addEventListener("resize", fit);
addEventListener("toggle", fit, true);
addEventListener("beforeprint", () => {
  document.body.classList.add("printing");
  for (const details of document.querySelectorAll("details")) details.open = true;
  fit();
});
addEventListener("afterprint", () => {
  document.body.classList.remove("printing");
  fit();
});
show();
