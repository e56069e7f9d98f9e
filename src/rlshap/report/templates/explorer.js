// The episode explorer: a heatmap of the whole episode, and a waterfall of the chosen step.
(() => {
  const BLUE = "#0072B2";
  const RED = "#D55E00";
  const MOST_BARS = 8;
  const LONGEST_NAME = 20;
  const PLOT_OPTIONS = {staticPlot: true, responsive: true};

  const element = id => document.getElementById(id);
  const data = JSON.parse(element("episode").textContent);
  for (const key of ["shap", "share", "observation", "prediction", "base"]) {
    const bytes = Uint8Array.from(atob(data[key]), character => character.charCodeAt(0));
    data[key] = new Float32Array(bytes.buffer);
  }
  const steps = data.steps;
  const rows = data.features.map((_, row) => row);
  const namedRows = data.observation.length / steps;  // a further row may hold the sum of all other features
  const nameLength = Math.min(LONGEST_NAME, Math.max(...data.features.map(name => name.length)));
  const margin = {l: Math.min(150, 16 + 6.6 * nameLength), r: 62, t: 6, b: 32};
  let waterfallRange;

  const series = (key, index) => data[key].subarray(index * steps, (index + 1) * steps);
  const chosenOutput = () => element("output").selectedIndex;
  const featureSeries = (key, row) => series(key, chosenOutput() * rows.length + row);
  const largest = values => values.reduce((a, b) => Math.max(a, b));
  const number = value => value.toPrecision(3).replace("-", "−");
  const colour = name => getComputedStyle(document.body).getPropertyValue(name);

  // Plotly reads tags in its labels, so users' names are escaped.
  function label(name) {
    const short = name.length > LONGEST_NAME ? name.slice(0, 10) + "…" + name.slice(-9) : name;
    return short.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
  }

  function theme() {
    const font = {color: colour("--ink"), size: 11};
    return {paper_bgcolor: "transparent", plot_bgcolor: "transparent", showlegend: false, font};
  }

  function drawEpisode() {
    const output = chosenOutput();
    const mode = element("mode").value;
    const height = 150 + 16 * rows.length;
    const heatmapHeight = 1 - 105 / height;
    const z = rows.map(row => featureSeries(mode, row));
    const largestValue = largest(z.slice(0, namedRows).map(line => largest(line.map(Math.abs))));
    const limit = mode === "share" ? 1 : Math.max(1e-9, largestValue);
    const x0 = data.firstStep;
    const traces = [
      {x0, y: series("prediction", output), yaxis: "y2", line: {color: colour("--ink"), width: 1}},
      {x0, y: series("base", output), yaxis: "y2", line: {color: colour("--soft"), width: 1, dash: "dash"}},
      {
        type: "heatmap", x0, z, zmin: -limit, zmax: limit,
        colorscale: [[0, BLUE], [0.5, colour("--well")], [1, RED]],
        colorbar: {len: heatmapHeight, y: 0, yanchor: "bottom", thickness: 9, outlinewidth: 0, ypad: 0},
      },
    ];
    const layout = {
      ...theme(),
      height,
      margin: {...margin, autoexpand: false},
      xaxis: {range: [x0 - 0.5, x0 + steps - 0.5], showgrid: false, zeroline: false},
      yaxis: {
        domain: [0, heatmapHeight], tickvals: rows, ticktext: data.features.map(label),
        autorange: "reversed", ticks: "", showgrid: false, zeroline: false,
      },
      yaxis2: {
        domain: [heatmapHeight + 0.03, 1], title: {text: label(data.outputs[output])},
        gridcolor: colour("--line"), zeroline: false,
      },
    };
    Plotly.react("course", traces, layout, PLOT_OPTIONS);
    waterfallRange = rangeOfAllWaterfalls();
    drawStep();
  }

  // One range for all steps keeps the waterfall from jumping as the slider moves.
  function rangeOfAllWaterfalls() {
    let low = Infinity;
    let high = -Infinity;
    for (let step = 0; step < steps; step++) {
      let end = series("base", chosenOutput())[step];
      for (const bar of [{value: 0}, ...bars(step)]) {
        end += bar.value;
        low = Math.min(low, end);
        high = Math.max(high, end);
      }
    }
    const padding = 0.14 * (high - low) || 1;
    return [low - padding, high + padding];
  }

  function bars(step) {
    const size = bar => bar.row < namedRows ? Math.abs(bar.value) : -1;
    const shown = rows.map(row => ({row, value: featureSeries("shap", row)[step]}));
    shown.sort((a, b) => size(b) - size(a));
    const rest = rows.length > MOST_BARS + 1 ? shown.splice(MOST_BARS) : [];
    for (const bar of shown) {
      bar.label = label(data.features[bar.row]) + " = " + number(series("observation", bar.row)[step]);
    }
    if (rest.length) {
      shown.push({label: "all others", value: rest.reduce((sum, bar) => sum + bar.value, 0)});
    }
    return shown;
  }

  function drawStep() {
    const output = chosenOutput();
    const step = Number(element("step").value);
    const base = series("base", output)[step];
    const prediction = series("prediction", output)[step];
    element("readout").textContent = `Step ${data.firstStep + step}: the output for ${data.outputs[output]} is ` +
      `${number(prediction)}; its background mean (dashed) is ${number(base)}.`;
    element("cursor").style.left =
      `calc(${margin.l}px + (100% - ${margin.l + margin.r}px) * ${(step + 0.5) / steps})`;
    if (data.frames.length) {
      const frame = Math.min(data.frames.length - 1, Math.round(step / data.stride));
      element("frame").hidden = false;
      element("frame").src = "data:image/jpeg;base64," + data.frames[frame];
    }

    const shown = bars(step);
    const positions = shown.map((_, position) => position);
    const verticalLine = (x, dash) =>
      ({type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: {color: colour("--soft"), width: 1, dash}});
    const trace = {
      type: "waterfall", orientation: "h", base, x: shown.map(bar => bar.value), y: positions,
      text: shown.map(bar => number(bar.value)), textposition: "outside", cliponaxis: false,
      connector: {line: {color: colour("--line")}},
      increasing: {marker: {color: RED}},
      decreasing: {marker: {color: BLUE}},
    };
    const layout = {
      ...theme(),
      height: 50 + 22 * shown.length,
      margin: {...margin, l: margin.l + 62, r: 10},
      shapes: [verticalLine(base, "dash"), verticalLine(prediction, "solid")],
      xaxis: {range: waterfallRange, gridcolor: colour("--line"), zeroline: false},
      yaxis: {
        tickvals: positions, ticktext: shown.map(bar => bar.label),
        autorange: "reversed", showgrid: false, zeroline: false,
      },
    };
    Plotly.react("waterfall", [trace], layout, PLOT_OPTIONS);
  }

  // However fast the slider moves, there is at most one drawing per frame of the screen.
  let isWaiting = false;
  function requestDrawing() {
    if (isWaiting) return;
    isWaiting = true;
    requestAnimationFrame(() => {
      isWaiting = false;
      drawStep();
    });
  }

  function followPointer(event) {
    if (!event.buttons) return;
    const box = element("overview").getBoundingClientRect();
    const fraction = (event.clientX - box.left - margin.l) / (box.width - margin.l - margin.r);
    element("step").value = Math.floor(fraction * steps);
    requestDrawing();
  }

  data.outputs.forEach(name => element("output").add(new Option(name)));
  element("step").max = steps - 1;
  element("step").oninput = requestDrawing;
  element("output").onchange = drawEpisode;
  element("mode").onchange = drawEpisode;
  matchMedia("(prefers-color-scheme: dark)").onchange = drawEpisode;
  element("overview").onpointerdown = followPointer;
  element("overview").onpointermove = followPointer;
  drawEpisode();
})();
