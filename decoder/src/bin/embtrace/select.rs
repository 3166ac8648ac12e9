//! Options that narrow a command to some times or names.

use anyhow::{Result, bail, ensure};
use emb_decoder::model::Model;
pub use emb_decoder::names::is_named;
use emb_decoder::units::{Time, counted, parse_ns};
use emb_decoder::who::Window;

/// How many names an error suggests.
const SUGGESTIONS: usize = 12;

#[derive(clap::Args)]
pub struct TimeArguments {
    /// Leave out what is before this time since boot, such as 1.5s
    #[arg(long, value_name = "TIME", value_parser = parse_ns)]
    pub from: Option<u64>,
    /// Leave out what is after this time since boot
    #[arg(long, value_name = "TIME", value_parser = parse_ns)]
    pub to: Option<u64>,
    /// Take only this boot of the capture, counted from 1
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub boot: Option<u64>,
}

impl TimeArguments {
    /// The part of the capture that was asked for, unless that is all of it.
    pub fn window(&self) -> Result<Option<Window>> {
        let (from, to) = (self.from.unwrap_or(0), self.to.unwrap_or(u64::MAX));
        ensure!(
            from <= to,
            "--from {} s is after --to {} s; swap them",
            Time(from),
            Time(to)
        );
        Ok(self.from.or(self.to).or(self.boot).map(|_| Window {
            boot: self.boot,
            time: from..=to,
        }))
    }

    pub fn check_boot(&self, model: &Model) -> Result<()> {
        let boots = model.health().boots;
        match self.boot {
            Some(boot) if boot > boots => bail!(
                "the capture has {}, so no boot {boot}; pass a lower --boot",
                counted(boots, "boot")
            ),
            _ => Ok(()),
        }
    }
}

/// Refuses a filter that matches nothing, whose empty result would look like an answer.
pub fn require<'a>(
    what: &str,
    typed: &[String],
    names: impl Iterator<Item = &'a str>,
) -> Result<()> {
    let mut names: Vec<_> = names.collect();
    let Some(missing) = (typed.iter()).find(|typed| !names.iter().any(|n| is_named(n, typed)))
    else {
        return Ok(());
    };
    ensure!(
        !names.is_empty(),
        "the capture has no {what} at all, so none named {missing:?}; leave the filter out"
    );
    names.sort_unstable();
    names.dedup();
    if names.len() > SUGGESTIONS {
        names.truncate(SUGGESTIONS);
        names.push("...");
    }
    bail!(
        "the capture has no {what} named {missing:?}; choose from {}",
        names.join(", ")
    )
}
