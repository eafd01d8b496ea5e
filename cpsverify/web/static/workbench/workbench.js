// Connects the workbench's panels to the server's jobs.

import { JobSlot } from "../common/api.js";
import { getElement } from "../common/dom.js";
import { initializeTabs } from "../common/tabs.js";
import { DocumentManager } from "./document_manager.js";
import { buildRequest } from "./documents.js";
import { renderOptions } from "./options_form.js";
import { ParameterPanel } from "./parameter_panel.js";
import { Simulator } from "./simulator.js";
import { SourcePanel } from "./source_panel.js";
import { clearStructure, renderStructure } from "./structure_panel.js";
import { VerdictPanel } from "./verdict_panel.js";

const ANALYSIS_DELAY_MS = 300;
const SLIDER_INTERVAL_MS = 80;

export class Workbench {
  #jobs = { describe: new JobSlot(), verify: new JobSlot(), region: new JobSlot() };
  #source = new SourcePanel(() => this.#handleEdit());
  #parameters = new ParameterPanel((name, value) => this.#setParameter(name, value));
  #verdict = new VerdictPanel(() => this.#cancelVerification());
  #simulator = new Simulator(() => this.#buildRequest());
  #documents;
  #analysisTimer;
  #verificationTimer;
  #verificationStart = -Infinity;

  constructor(session) {
    this.#documents = new DocumentManager(session, () => this.#showDocument());
    initializeTabs(getElement("settings-tabs"));
    initializeTabs(getElement("result-tabs"), () => this.#simulator.startIfVisible());
    getElement("verify").onclick = () => this.#verify();
    getElement("reset-parameters").onclick = () => {
      Object.assign(this.#documents.current, { params: {} });
      this.#parameters.clear();
      this.#handleEdit();
    };
    addEventListener("keydown", (event) => {
      const action = { Enter: () => this.#verify(), s: () => this.#documents.saveToDisk() }[event.key];
      if (!action || !(event.ctrlKey || event.metaKey) || getElement("workbench").hidden) return;
      event.preventDefault();
      action();
    });
  }

  setVisible(isVisible) {
    if (isVisible && !this.#documents.current) this.#documents.openInitialDocument();
  }

  #buildRequest() {
    const plotWidth = getElement("verdict").clientWidth;
    return { ...buildRequest(this.#documents.current), method: getElement("method").value, plot_width: plotWidth };
  }

  #showDocument() {
    this.#source.setFiles(this.#documents.current.files);
    this.#parameters.clear();
    renderOptions(this.#documents.current, () => this.#handleEdit());
    this.#invalidateResults(0);
    this.#verdict.showIdle();
  }

  #handleEdit() {
    this.#documents.storeDraft();
    this.#invalidateResults(ANALYSIS_DELAY_MS);
    this.#verdict.showIdle("Changed");
  }

  #setParameter(name, value) {
    const { params } = this.#documents.current;
    if (value === undefined) delete params[name];
    else params[name] = value;
    this.#documents.storeDraft();
    this.#invalidateResults(ANALYSIS_DELAY_MS, name);
    this.#verdict.showRunning();
    const delay = this.#verificationStart + SLIDER_INTERVAL_MS - performance.now();
    this.#verificationTimer = setTimeout(() => this.#verify(), delay);
  }

  /** Cancel every job, so that no result of the old text or values is shown, and analyze after `delayMs`. */
  #invalidateResults(delayMs, changedParameter) {
    for (const job of Object.values(this.#jobs)) job.cancel();
    this.#simulator.reset();
    this.#parameters.invalidateRegions(changedParameter);
    clearTimeout(this.#verificationTimer);
    clearTimeout(this.#analysisTimer);
    this.#analysisTimer = setTimeout(() => this.#analyze(), delayMs);
  }

  #analyze() {
    const { params } = this.#documents.current;
    this.#jobs.describe.run("workbench/describe", this.#buildRequest(), {
      parameters: (parameters) => {
        const obsoleteNames = Object.keys(params).filter((name) => !parameters.some((parameter) => parameter.name === name));
        for (const name of obsoleteNames) delete params[name];
        this.#parameters.setParameters(parameters, params);
        if (obsoleteNames.length) this.#handleEdit();
      },
      structure: (structure) => {
        renderStructure(structure);
        this.#simulator.startIfVisible();
        this.#computeRegions();
      },
      problems: (problems) => this.#source.setProblems(problems),
      error: ({ details }) => {
        this.#source.setProblems([{ level: "error", ...details }]);
        clearStructure();
      },
    });
  }

  #computeRegions() {
    const names = this.#parameters.getPendingNames();
    if (!names.length) return;
    this.#jobs.region.run("workbench/region", { ...this.#buildRequest(), names }, {
      region: (region) => this.#parameters.setRegion(region),
      error: ({ message }) => this.#parameters.abandonPendingRegions(message),
    });
  }

  #verify() {
    let hasResult = false;
    this.#verificationStart = performance.now();
    this.#verdict.showRunning();
    this.#jobs.verify.run("workbench/verify", this.#buildRequest(), {
      progress: (message) => this.#verdict.showProgress(message),
      result: (result) => {
        hasResult = true;
        this.#verdict.showResult(result);
      },
      plot: (plot) => this.#verdict.showPlot(plot),
      error: ({ details }) => (hasResult ? this.#verdict.showProgress(`No plot: ${details.message}`) : this.#verdict.showError(details)),
    });
  }

  #cancelVerification() {
    clearTimeout(this.#verificationTimer);
    this.#jobs.verify.cancel();
    this.#verdict.showIdle("Cancelled", "The job was stopped before it had a verdict.");
    getElement("verify").focus();
  }
}
