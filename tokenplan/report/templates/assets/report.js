const chosen = (name) => document.getElementById(name)?.value ?? "0";

function showChosenView() {
  for (const name of ["scenario", "headroom"]) {
    for (const part of document.querySelectorAll(`[data-${name}]`)) part.hidden = part.dataset[name] !== chosen(name);
  }
}

// The choice stands in the address, so that a link opens the same view.
const asked = new URLSearchParams(location.hash.slice(1));
for (const control of document.querySelectorAll("select")) {
  if ([...control.options].some((option) => option.value === asked.get(control.id))) control.value = asked.get(control.id);
  control.addEventListener("change", () => {
    history.replaceState(null, "", `#scenario=${chosen("scenario")}&headroom=${chosen("headroom")}`);
    showChosenView();
  });
}
showChosenView();

// Paper cannot be unfolded, so everything is printed.
let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  for (const details of folded) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of folded) details.open = false;
});
