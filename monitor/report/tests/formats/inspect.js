// Replaces the test's page with what the browser made of the report in each of its frames, as JSON.
function inspect(frame) {
  const page = frame.contentDocument;
  const all = (selector, root = page) => [...root.querySelectorAll(selector)];
  const box = element => element.getBoundingClientRect();
  const folded = all("article > details:not([open])").map(details => details.parentNode.id);
  all("details").forEach(details => (details.open = true));

  // Each arrow, by the nodes that its ends touch.
  const ring = page.getElementById("ring");
  const nodeAt = ({ x, y }) => all(".node", ring).find(node => {
    const rect = node.querySelector("rect").getBBox();
    return x >= rect.x - 1 && x <= rect.x + rect.width + 1 && y >= rect.y - 1 && y <= rect.y + rect.height + 1;
  })?.querySelector("text").textContent;
  const arrow = edge => {
    const path = edge.querySelector("path");
    return [nodeAt(path.getPointAtLength(0)), edge.textContent, nodeAt(path.getPointAtLength(path.getTotalLength()))];
  };
  const cards = all("#split .timeline .card");
  return {
    folded,
    title: page.querySelector("h1").textContent,
    background: getComputedStyle(page.body).backgroundColor,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    foreign: all("script, img, iframe, [src], [onerror], [href]:not([href^='#'], [href^='data:'])").length,
    brokenLinks: all("a[href]").filter(link => !page.getElementById(link.getAttribute("href").slice(1))).length,
    arrows: ring && all(".edge", ring).map(edge => arrow(edge).join(" ")),
    steps: cards.map(card => [box(card).left > box(cards[0]).right, card.querySelector(".source code").textContent]),
    samples: [".thread", ".stack code", ".stack li .place"].map(selector => page.querySelector(selector).textContent),
  };
}

onload = () => {
  const json = JSON.stringify([...document.querySelectorAll("iframe")].map(inspect));
  document.body.textContent = `RESULT${encodeURIComponent(json)}RESULT`;
};
