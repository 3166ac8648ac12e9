//! Runs a scenario on the simulated kernel, as fast as its trace is taken.

use std::sync::mpsc;

use anyhow::{Context, Result, ensure};
use emb::time::Duration;
use emb_demo::Demo;

use crate::source::{Opened, Source};
use crate::state::Origin;

const SLICE_NS: u64 = 20_000_000;
const INPUTS_AHEAD: usize = 8;

/// Each scenario's name and summary, after a line feed.
pub fn scenarios() -> String {
    (emb_scenarios::ALL.iter())
        .map(|known| format!("\n  {:14} {}", known.name, known.summary))
        .collect()
}

/// It ends after `duration`, with every event verified.
pub fn start(name: &str, duration: Option<u64>) -> Result<Opened> {
    ensure!(
        name != "partitions",
        "partitions need an MPU, which the simulated kernel lacks; run `cargo board partitions` in a clone of the repository"
    );
    let scenario = emb_scenarios::find(name).with_context(|| {
        let list = scenarios();
        format!("there is no scenario named {name:?}; choose one of these:{list}")
    })?;
    let (input_sender, inputs) = mpsc::sync_channel(INPUTS_AHEAD);
    let (symbol_sender, symbols) = mpsc::channel();
    // A simulation belongs to the thread that booted it.
    std::thread::spawn(move || {
        let mut demo = Demo::new(scenario.boot());
        if let Some(rate) = scenario.link_bytes_per_second {
            demo = demo.bytes_per_second(rate);
        }
        symbol_sender.send(demo.symbols()).ok()?;
        let send = |inputs: Vec<_>| {
            inputs
                .into_iter()
                .try_for_each(|input| input_sender.send(input).ok())
        };
        let mut left = duration.unwrap_or(u64::MAX);
        while demo.fault().is_none() && left > 0 {
            let ns = left.min(SLICE_NS);
            send(demo.run_for(Duration::from_nanos(ns)))?;
            left -= ns;
        }
        send(demo.flush())
    });
    Ok(Opened {
        source: Source::Demo(inputs),
        symbols: symbols.recv().context("the scenario failed to boot")?,
        origin: Origin {
            target: "demo".into(),
            firmware: Some(scenario.name.into()),
            ..Origin::default()
        },
        elf: None,
    })
}
