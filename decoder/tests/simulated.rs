//! Captures of the real kernel on the sim port.

use std::sync::{Arc, OnceLock};

use emb::sim::Sim;
use emb::time::Duration;
use emb_decoder::input::Input;
use emb_decoder::model::Observer;
use emb_decoder::session::Session;
use emb_decoder::symbols::Symbols;
use emb_demo::Demo;

use crate::support::record;

/// What a link saw, and the names for it.
pub struct Recording {
    pub symbols: Arc<dyn Symbols>,
    pub inputs: Vec<Input>,
}

impl Recording {
    pub fn of(sim: Sim, millis: u64) -> Self {
        Self::through(Demo::new(sim), millis)
    }

    pub fn of_scenario(name: &str, millis: u64) -> Self {
        let scenario = emb_scenarios::find(name).unwrap();
        let demo = Demo::new(scenario.boot());
        match scenario.link_bytes_per_second {
            Some(rate) => Self::through(demo.bytes_per_second(rate), millis),
            None => Self::through(demo, millis),
        }
    }

    fn through(mut demo: Demo, millis: u64) -> Self {
        let mut inputs = Vec::new();
        for start in (0..millis).step_by(50) {
            inputs.extend(demo.run_for(Duration::from_millis((millis - start).min(50))));
        }
        inputs.extend(demo.flush());
        let symbols = demo.symbols();
        Self { symbols, inputs }
    }

    pub fn show(&self, observer: &mut impl Observer) -> Session {
        let mut session = Session::new(self.symbols.clone());
        for input in &self.inputs {
            session.feed(input, observer);
        }
        session
    }

    /// The file that `embtop --record` would have written.
    pub fn capture(&self) -> Vec<u8> {
        record(self.symbols.clone(), &self.inputs)
    }

    /// The trace channel's bytes.
    pub fn raw(&self) -> Vec<u8> {
        let bytes = self.inputs.iter().flat_map(|input| match input {
            Input::Trace(bytes) => bytes.as_slice(),
            _ => &[],
        });
        bytes.copied().collect()
    }
}

/// A capture of the first one and a half seconds of a scenario.
pub fn scenario(name: &str) -> &'static [u8] {
    static CAPTURES: [OnceLock<Vec<u8>>; emb_scenarios::ALL.len()] = [const { OnceLock::new() }; _];
    let index = emb_scenarios::ALL.iter().position(|it| it.name == name);
    CAPTURES[index.unwrap()].get_or_init(|| Recording::of_scenario(name, 1500).capture())
}
