//! `embtrace why`.

use std::cmp::Reverse;
use std::process::ExitCode;

use anyhow::Result;
use emb_decoder::model::{Ended, ItemIx, Model, Observer};
use emb_decoder::names::is_named;
use emb_decoder::units::Ns;
use emb_decoder::why::{Explanation, LongInterrupts, Selection, Why};

use crate::output;
use crate::select::{TimeArguments, require};
use crate::source::Source;

const NOT_OF_INTERRUPTS: [&str; 5] = ["item", "queue", "thread", "threads", "waiting"];

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
    /// Explain only the starts of this item
    #[arg(long, value_name = "NAME")]
    item: Option<String>,
    /// Explain only the starts on this queue
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
    /// Explain this thread's time from wake to run instead
    #[arg(long, value_name = "NAME", conflicts_with_all = ["item", "queue"])]
    thread: Option<String>,
    /// Explain the time from wake to run of all threads instead
    #[arg(long, conflicts_with_all = ["item", "queue"])]
    threads: bool,
    /// Explain how long the handlers took instead
    #[arg(long, conflicts_with_all = ["thread", "threads"])]
    durations: bool,
    /// Explain how long this interrupt's handler took instead
    #[arg(long, value_name = "NAME", conflicts_with_all = NOT_OF_INTERRUPTS)]
    interrupt: Option<String>,
    /// Explain how long all interrupt handlers took instead
    #[arg(long, conflicts_with_all = NOT_OF_INTERRUPTS)]
    interrupts: bool,
    /// Explain what is still waiting at the end of the capture instead
    #[arg(long)]
    waiting: bool,
    /// How many of the worst to explain
    #[arg(long, short = 'n', value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=1000))]
    top: u16,
    #[command(flatten)]
    times: TimeArguments,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let selection = Selection {
        count: arguments.top.into(),
        item: arguments.item.clone(),
        window: arguments.times.window()?,
        durations: arguments.durations,
        per_item: 0,
        ..Selection::default()
    };
    if arguments.interrupts || arguments.interrupt.is_some() {
        return explain_interrupts(arguments, selection);
    }
    let mut why = Why::new(selection);
    let mut longest = LongestRun::default();
    let session = arguments.source.analyse(&mut (&mut why, &mut longest))?;
    let model = session.model();
    arguments.check_names(model)?;

    let of_threads = arguments.threads || arguments.thread.is_some();
    let typed = arguments.thread.as_ref().or(arguments.queue.as_ref());
    let chosen = |thread| typed.is_none_or(|typed| is_named(&model.threads()[thread].name, typed));
    let waiting = why.still_waiting(model, |thread, item| {
        chosen(thread) && item.is_none() == of_threads
    });
    let ended = match of_threads {
        true => why.worst_wakes(model, chosen),
        false => why.worst_starts(model, chosen),
    };
    // What never started may be later than all that did.
    let worst = ended.first().map_or(0, |case| case.latency_ns);
    let overdue = waiting
        .first()
        .filter(|case| case.latency_ns > worst)
        .cloned();
    let mut cases = if arguments.waiting { waiting } else { ended };
    if arguments.json {
        if let Some(case) = overdue.filter(|_| !arguments.waiting) {
            output::warn(format_args!("{}; --waiting explains it", case.headline()));
        }
        output::json(&cases)?;
        return Ok(ExitCode::SUCCESS);
    }
    cases.extend(overdue.filter(|_| !arguments.waiting));
    cases.sort_by_key(|case| Reverse(case.latency_ns));
    let mut texts: Vec<String> = cases.iter().map(Explanation::to_string).collect();
    let is_narrowed =
        typed.is_some() || arguments.item.is_some() || arguments.times.window()?.is_some();
    let is_of_starts = !(of_threads || arguments.durations || arguments.waiting);
    if let (Some(item), Some(worst)) = (longest.item, cases.first())
        && longest.ns > worst.latency_ns
        && is_of_starts
        && !is_narrowed
    {
        let (name, took) = (&model.items()[item].name, Ns(longest.ns));
        texts.push(format!(
            "{name} took {took}, longer than any of these waits; --durations explains it.\n"
        ));
    }
    output::text(match (texts.is_empty(), arguments.waiting, of_threads) {
        (false, ..) => texts.join("\n"),
        (true, true, _) => "Nothing is known to be waiting.\n".into(),
        (true, false, true) => "The capture has no wake of a thread to explain.\n".into(),
        (true, false, false) => {
            "The capture has no start of a handler to explain; try --threads.\n".into()
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

#[derive(Default)]
struct LongestRun {
    item: Option<ItemIx>,
    ns: u64,
}

impl Observer for LongestRun {
    #[inline(always)]
    fn ended(&mut self, _: &Model, ended: &Ended) {
        if let Some(ns) = ended.duration.filter(|&ns| ns > self.ns) {
            (self.item, self.ns) = (ended.item, ns);
        }
    }
}

fn explain_interrupts(arguments: &Arguments, selection: Selection) -> Result<ExitCode> {
    let mut runs = LongInterrupts::new(selection);
    let session = arguments.source.analyse(&mut runs)?;
    let model = session.model();
    arguments.check_names(model)?;
    let typed = arguments.interrupt.as_ref();
    let chosen = |irq| typed.is_none_or(|typed| is_named(&model.irqs()[irq].name, typed));
    let cases = runs.longest(model, chosen);
    let texts: Vec<String> = cases.iter().map(Explanation::to_string).collect();
    match (arguments.json, cases.is_empty()) {
        (true, _) => output::json(&cases),
        (false, true) => output::text("The capture has no timed run of such a handler.\n"),
        (false, false) => output::text(texts.join("\n")),
    }?;
    Ok(ExitCode::SUCCESS)
}

impl Arguments {
    fn check_names(&self, model: &Model) -> Result<()> {
        self.times.check_boot(model)?;
        let threads = |queues| {
            let threads = model.threads().of_all_builds();
            threads.filter_map(move |(_, t)| (t.is_queue() == queues).then_some(t.name.as_str()))
        };
        let items = model.items().of_all_builds();
        require(
            "item",
            self.item.as_slice(),
            items.map(|(_, item)| item.name.as_str()),
        )?;
        let interrupts = model
            .irqs()
            .of_all_builds()
            .map(|(_, irq)| irq.name.as_str());
        require("interrupt", self.interrupt.as_slice(), interrupts)?;
        require("queue", self.queue.as_slice(), threads(true))?;
        require("thread", self.thread.as_slice(), threads(false))
    }
}
