// Runs in the page. Lists what spills sideways, text under 12 px, and text with less contrast than WCAG's 4.5 to 1.
export function unreadable() {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  function luminance(layers) {
    for (const colour of layers) {
      canvas.fillStyle = colour;
      canvas.fillRect(0, 0, 1, 1);
    }
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => (byte <= 10 ? byte / 3294 : ((byte / 255 + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  }
  const behind = (element) => (element ? [...behind(element.parentElement), getComputedStyle(element).backgroundColor] : ["white"]);
  const hasText = (element) => [...element.childNodes].some((node) => node instanceof Text && node.data.trim());

  const faults = [...document.querySelectorAll("html, .card")].filter((e) => e.scrollWidth > e.clientWidth).map((e) => `${e.ariaLabel ?? "the page"} spills`);
  for (const element of document.querySelectorAll("body *:not(:disabled)")) {
    if (!hasText(element) || !element.checkVisibility()) continue;
    const style = getComputedStyle(element), layers = behind(element);
    const [back, ink] = [luminance(layers), luminance([...layers, element instanceof SVGElement ? style.fill : style.color])];
    const contrast = (Math.max(back, ink) + 0.05) / (Math.min(back, ink) + 0.05);
    if (contrast < 4.5 || parseFloat(style.fontSize) < 12) faults.push(`${element.textContent}: ${style.fontSize}, contrast ${contrast.toFixed(1)}`);
  }
  return faults;
}
