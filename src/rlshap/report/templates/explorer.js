(() => {
  const $ = id => document.getElementById(id);
  const data = JSON.parse($("episode").textContent), steps = data.steps, count = data.features.length;
  const floats = text => new Float32Array(Uint8Array.from(atob(text), c => c.charCodeAt(0)).buffer);
  for (const key of ["shap", "share", "observation", "prediction", "base"]) data[key] = floats(data[key]);
  const series = (key, index) => data[key].subarray(index * steps, (index + 1) * steps);
  const plain = text => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");  // Plotly reads tags
  const short = text => plain(text.length > 20 ? text.slice(0, 10) + "…" + text.slice(-9) : text);
  const rows = data.features.map((_, row) => row), number = x => x.toPrecision(3).replace("-", "−");
  const BLUE = "#0072B2", RED = "#D55E00", TOP = 8, options = {staticPlot: true, responsive: true};
  const margin = {l: Math.min(150, 16 + 6.6 * Math.max(...data.features.map(name => Math.min(name.length, 20)))), r: 62, t: 6, b: 32};
  const colour = name => getComputedStyle(document.body).getPropertyValue(name);
  const theme = () => ({paper_bgcolor: "transparent", plot_bgcolor: "transparent", showlegend: false, font: {color: colour("--ink"), size: 11}});
  let range;

  function drawEpisode() {
    const output = $("output").selectedIndex, mode = $("mode").value, height = 150 + 16 * count;
    const z = rows.map(row => series(mode, output * count + row));
    const limit = mode === "share" ? 1 : Math.max(1e-9, ...z.slice(0, data.observation.length / steps).map(line => line.reduce((most, x) => Math.max(most, Math.abs(x)), 0)));
    const split = 1 - 105 / height;
    Plotly.react("course", [
      {y: series("prediction", output), yaxis: "y2", line: {color: colour("--ink"), width: 1}},
      {y: series("base", output), yaxis: "y2", line: {color: colour("--soft"), width: 1, dash: "dash"}},
      {type: "heatmap", z, zmin: -limit, zmax: limit, colorscale: [[0, BLUE], [0.5, colour("--well")], [1, RED]],
       colorbar: {len: split, y: 0, yanchor: "bottom", thickness: 9, outlinewidth: 0, ypad: 0}},
    ], {
      ...theme(), height, margin: {...margin, autoexpand: false},
      xaxis: {range: [-0.5, steps - 0.5], showgrid: false, zeroline: false},
      yaxis: {domain: [0, split], tickvals: rows, ticktext: data.features.map(short), autorange: "reversed", ticks: "", showgrid: false, zeroline: false},
      yaxis2: {domain: [split + 0.03, 1], title: {text: short(data.outputs[output])}, gridcolor: colour("--line"), zeroline: false},
    }, options);
    const ends = Array.from({length: steps}, (_, step) => bars(step).reduce((sums, bar) => [...sums, sums.at(-1) + bar.value], [series("base", output)[step]])).flat();
    const low = ends.reduce((a, b) => Math.min(a, b)), high = ends.reduce((a, b) => Math.max(a, b)), pad = 0.14 * (high - low) || 1;
    range = [low - pad, high + pad];
    drawStep();
  }

  function bars(step) {
    const all = rows.map(row => ({row, value: series("shap", $("output").selectedIndex * count + row)[step]}));
    const real = data.observation.length / steps, size = bar => bar.row < real ? Math.abs(bar.value) : -1;
    all.sort((a, b) => size(b) - size(a));
    const rest = all.splice(TOP + (count === TOP + 1));
    for (const bar of all) bar.label = short(data.features[bar.row]) + " = " + number(series("observation", bar.row)[step]);
    return rest.length ? [...all, {label: "all others", value: rest.reduce((sum, bar) => sum + bar.value, 0)}] : all;
  }

  function drawStep() {
    const output = $("output").selectedIndex, step = +$("step").value, shown = bars(step);
    const base = series("base", output)[step], prediction = series("prediction", output)[step];
    const rule = (x, dash) => ({type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: {color: colour("--soft"), width: 1, dash}});
    $("readout").textContent = `Step ${step}: the output for ${data.outputs[output]} is ${number(prediction)}; its background mean (dashed) is ${number(base)}.`;
    $("cursor").style.left = `calc(${margin.l}px + (100% - ${margin.l + margin.r}px) * ${(step + 0.5) / steps})`;
    if (data.frames.length) {
      $("frame").hidden = false;
      $("frame").src = "data:image/jpeg;base64," + data.frames[Math.min(data.frames.length - 1, Math.round(step / data.stride))];
    }
    Plotly.react("waterfall", [{
      type: "waterfall", orientation: "h", base, x: shown.map(bar => bar.value), y: shown.map((_, row) => row),
      text: shown.map(bar => number(bar.value)), textposition: "outside", cliponaxis: false, connector: {line: {color: colour("--line")}},
      increasing: {marker: {color: RED}}, decreasing: {marker: {color: BLUE}},
    }], {
      ...theme(), height: 50 + 22 * shown.length, margin: {...margin, l: margin.l + 62, r: 10}, shapes: [rule(base, "dash"), rule(prediction, "solid")],
      xaxis: {range, gridcolor: colour("--line"), zeroline: false},
      yaxis: {tickvals: shown.map((_, row) => row), ticktext: shown.map(bar => bar.label), autorange: "reversed", showgrid: false, zeroline: false},
    }, options);
  }

  let waiting = false;
  function follow() {  // at most one drawing a frame, however fast the slider moves
    if (!waiting) requestAnimationFrame(() => { waiting = false; drawStep(); });
    waiting = true;
  }
  data.outputs.forEach(name => $("output").add(new Option(name)));
  $("step").max = steps - 1;
  $("step").oninput = follow;
  $("output").onchange = $("mode").onchange = matchMedia("(prefers-color-scheme: dark)").onchange = drawEpisode;
  $("overview").onpointerdown = $("overview").onpointermove = event => {
    if (!event.buttons) return;
    const box = $("overview").getBoundingClientRect();
    $("step").value = Math.floor((event.clientX - box.left - margin.l) / (box.width - margin.l - margin.r) * steps);
    follow();
  };
  drawEpisode();
})();
