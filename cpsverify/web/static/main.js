// Entry point: reads the session, and shows the view that the URL's fragment names.

import { fetchJson, monitorConnection, token } from "./common/api.js";
import { getElement } from "./common/dom.js";
import { clearNotice, showNotice } from "./common/notices.js";
import { LiveView } from "./live/live_view.js";
import { Workbench } from "./workbench/workbench.js";

monitorConnection((message) => (message ? showNotice("connection", message) : clearNotice("connection")));
getElement("openapi-link").search = new URLSearchParams({ token });

const session = await fetchJson("session");
const views = { workbench: new Workbench(session), live: new LiveView(session) };

function showView() {
  const requestedName = location.hash.slice(1);
  const defaultName = session.live_source ? "live" : "workbench";
  const viewName = Object.hasOwn(views, requestedName) ? requestedName : defaultName;
  for (const [name, view] of Object.entries(views)) {
    getElement(name).hidden = name !== viewName;
    document.querySelector(`nav a[href="#${name}"]`).ariaCurrent = name === viewName ? "page" : null;
    view.setVisible(name === viewName);
  }
}

addEventListener("hashchange", showView);
showView();
