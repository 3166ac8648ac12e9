//! `embtrace who`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use emb_decoder::model::Model;
use emb_decoder::units::{Time, parse_ns};
use emb_decoder::who::{BitReport, StateAt, Who};
use emb_trace_format::Classes;

use crate::output;
use crate::select::{TimeArguments, is_named, require};
use crate::source::Source;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
    /// Only these threads; the end of a name is enough
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    thread: Vec<String>,
    /// Only these bits, by number or name
    #[arg(long, value_name = "BIT", value_delimiter = ',')]
    bit: Vec<String>,
    #[command(flatten)]
    time: TimeArguments,
    /// Show the state at this time since boot instead
    #[arg(long, value_name = "TIME", value_parser = parse_ns, conflicts_with_all = ["from", "to"])]
    at: Option<u64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let window = arguments.time.window()?;
    let who = window.map_or_else(Who::default, Who::within);
    let state = (arguments.at).map(|time| StateAt::new(time, arguments.time.boot));
    let mut observers = (who, state);
    let session = arguments.source.analyse(&mut observers)?;
    let model = session.model();
    arguments.check_filters(model)?;
    match (observers, arguments.at) {
        ((_, Some(state)), Some(time)) => arguments.print_state(state, time, model)?,
        ((who, _), _) => arguments.print_setters(&who, model)?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Arguments {
    fn check_filters(&self, model: &Model) -> Result<()> {
        self.time.check_boot(model)?;
        let threads = || model.threads().of_all_builds();
        require("thread", &self.thread, threads().map(|(_, t)| &*t.name))?;
        let is_number = |typed: &String| typed.parse().is_ok_and(|bit: u32| bit < u32::BITS);
        let named: Vec<_> = (self.bit.iter().filter(|bit| !is_number(bit)).cloned()).collect();
        if named.is_empty() {
            return Ok(());
        }
        let mut names: Vec<_> = threads()
            .flat_map(|(index, _)| (0..u32::BITS).filter_map(move |bit| model.bit_name(index, bit)))
            .collect();
        names.push("0 to 31".into());
        require("bit", &named, names.iter().map(String::as_str))
    }

    fn wants_thread(&self, name: &str) -> bool {
        self.thread.is_empty() || self.thread.iter().any(|typed| is_named(name, typed))
    }

    fn wants_bit(&self, bit: u32, name: Option<&str>) -> bool {
        let is_it = |typed: &String| {
            typed.parse() == Ok(bit) || name.is_some_and(|name| is_named(name, typed))
        };
        self.bit.is_empty() || self.bit.iter().any(is_it)
    }

    fn print_setters(&self, who: &Who, model: &Model) -> Result<()> {
        let wanted = |b: &BitReport<'_>| {
            self.wants_thread(&b.thread) && self.wants_bit(b.bit, b.name.as_deref())
        };
        let mut bits = who.reports(model).filter(wanted);
        if self.json {
            return output::json_array(bits);
        }
        match bits.next() {
            Some(first) => output::text(first)?,
            None if model.health().recorded.contains(Classes::NOTIFY) => {
                output::text("The capture shows no such bit being set.\n")?;
            }
            None => output::text("Notification bits were not recorded.\n")?,
        }
        bits.try_for_each(|bit| output::text(format_args!("\n{bit}")))
    }

    fn print_state(&self, state: StateAt, time: u64, model: &Model) -> Result<()> {
        let mut threads = state.finish(model).with_context(|| {
            format!(
                "the capture, which ends at {}, does not cover {} s; choose a time that `embtrace decode` lists",
                model.moment(),
                Time(time)
            )
        })?;
        threads.retain(|thread| self.wants_thread(&thread.thread));
        for thread in &mut threads {
            (thread.pending).retain(|bit| self.wants_bit(bit.bit, bit.name.as_deref()));
        }
        match self.json {
            true => output::json(&threads),
            false => output::text(threads.iter().map(ToString::to_string).collect::<String>()),
        }
    }
}
