// A tab list with the keyboard behaviour of the ARIA tabs pattern.

import { getElement } from "./dom.js";

/** Activate the buttons of `tabList`. A button's aria-controls, if any, names the panel that it shows. */
export function initializeTabs(tabList, onSelect = () => {}, initialIndex = 0) {
  const tabs = [...tabList.children];

  function selectTab(selectedIndex) {
    for (const [index, tab] of tabs.entries()) {
      tab.ariaSelected = index === selectedIndex;
      tab.tabIndex = index === selectedIndex ? 0 : -1;
      const panel = getElement(tab.getAttribute("aria-controls"));
      if (panel) panel.hidden = index !== selectedIndex;
    }
    onSelect(selectedIndex);
  }

  for (const [index, tab] of tabs.entries()) {
    tab.onclick = () => selectTab(index);
    tab.onkeydown = ({ key }) => {
      const offset = { ArrowLeft: -1, ArrowRight: 1 }[key];
      if (!offset) return;
      const nextIndex = (index + offset + tabs.length) % tabs.length;
      selectTab(nextIndex);
      tabs[nextIndex].focus();
    };
  }
  selectTab(initialIndex);
  return selectTab;
}
