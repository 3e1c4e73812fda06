// The table of contents. A link moves the focus, and leaves the URL's fragment to the filters.
"use strict";

// Sections with one heading before the colon, such as each run's champion, share a link.
const linkedTitles = new Set();
for (const heading of document.querySelectorAll("section > h2")) {
  const [title] = heading.textContent.split(":");
  if (linkedTitles.has(title)) continue;
  linkedTitles.add(title);
  const section = heading.parentElement;
  section.id ||= `section-${linkedTitles.size}`;
  section.tabIndex = -1;
  const link = Object.assign(document.createElement("a"), { href: `#${section.id}`, textContent: title });
  link.onclick = (event) => {
    event.preventDefault();
    section.focus({ preventScroll: true });
    section.scrollIntoView();
  };
  document.querySelector("nav").append(link);
}
