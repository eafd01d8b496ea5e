for (const run of document.querySelectorAll(".run")) {
  const { cursors, changes } = JSON.parse(run.querySelector("script").textContent);
  const slider = run.querySelector("input");

  const show = () => {
    const step = slider.valueAsNumber;
    const state = new Map(changes.slice(0, step + 1).flat());
    const changed = new Map(step ? changes[step] : []);
    const table = run.querySelector(".state");
    table.replaceChildren();
    for (const [name, value] of state) {
      const row = table.appendChild(document.createElement("tr"));
      row.classList.toggle("changed", changed.has(name));
      row.appendChild(document.createElement("th")).textContent = name;
      row.appendChild(document.createElement("td")).textContent = value;
    }
    for (const mode of run.querySelectorAll("[data-mode]")) {
      const automaton = mode.closest("svg").dataset.automaton;
      mode.classList.toggle("current", state.get(`${automaton} (mode)`) === mode.dataset.mode);
    }
    run.querySelector(".cursor")?.style.setProperty("left", `${cursors[step]}%`);
    run.querySelector("output").textContent = `step ${step} of ${changes.length - 1}`;
  };

  slider.addEventListener("input", show);
  for (const button of run.querySelectorAll("button")) {
    button.addEventListener("click", () => {
      slider.valueAsNumber += Number(button.dataset.move);
      show();
    });
  }
  show();
}
