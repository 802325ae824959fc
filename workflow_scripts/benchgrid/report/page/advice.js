// What to deploy.
const ADVICE_HEADS = ["model", "mode", "deploy", "throughput", "mean step", "latency", "memory", "compile repaid after", "lead"];
const choiceLink = (cell) => linkTo(cell, `${cell.series} ${cell.precision} b${cell.batch_size}`);

function leadOf(advice) {
  if (advice.runner_up === null) return advice.why || "the only candidate";
  const lead = [advice.within_noise ? "a tie with " : `${advice.lead} over `, choiceLink(cells[advice.runner_up]), advice.unpaired && ", unpaired"];
  const settle = advice.command && html("details", {}, html("summary", {}, "The command that settles it"), command(advice.command));
  if (!advice.lead) return [advice.why, settle];
  return [lead, advice.within_noise && html("strong", {}, ", within the noise"), advice.why && `; ${advice.why}`, settle];
}

// The advice is among all of a model's cells, so the filters only choose the models.
function drawAdvice(shown) {
  const models = new Set(shown.map((cell) => `${cell.mode} ${cell.model}`));
  const wanted = data.advice.filter((advice) => models.has(`${advice.mode} ${advice.model}`));
  const rows = wanted.slice(0, state.advice).map((advice) => {
    const best = cells[advice.best];
    if (!best) return [advice.model, advice.mode, "nothing", "", "", "", "", "", advice.why];
    const { samples_per_s, peak_mem_mb } = best.figures;
    return [advice.model, advice.mode, [choiceLink(best), advice.quality && `, ${advice.quality}`], samples_per_s?.text, advice.mean_step, advice.latency, peak_mem_mb?.text, advice.repaid, leadOf(advice)];
  });
  byId("advice").replaceChildren(...tableParts(ADVICE_HEADS, rows, ["model", "deploy", "lead"]));
  fit(byId("advice"));
  byId("more-advice").hidden = wanted.length <= state.advice;
}
