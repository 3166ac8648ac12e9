//! Runs a scenario on the simulated kernel, as fast as its trace is taken.

use std::sync::mpsc;

use anyhow::{Context, Result};
use emb::time::Duration;
use emb_demo::Demo;

use crate::source::{Opened, Source};
use crate::state::Origin;

const SLICE: Duration = Duration::from_millis(20);
const INPUTS_AHEAD: usize = 8;

pub fn start(name: &str) -> Result<Opened> {
    let scenario = emb_scenarios::find(name).with_context(|| {
        let all = emb_scenarios::ALL.iter();
        let list: String = all
            .map(|known| format!("\n  {:14} {}", known.name, known.summary))
            .collect();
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
        while demo.fault().is_none() {
            for input in demo.run_for(SLICE) {
                input_sender.send(input).ok()?;
            }
        }
        Some(())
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
