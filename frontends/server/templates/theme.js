// Runs before the first paint, so that the wrong theme never flashes.
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
