//! embtop on a simulated kernel, with no terminal and no wall clock.

use crossterm::event::{Event, KeyCode, KeyEvent};
use emb::time::Duration;
use emb_decoder::capture::Piece;
use emb_decoder::input::Input;
use emb_demo::Demo;
use embtop::{App, Effect, Look, Origin, State};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

/// Each view, and the keys that lead to it from the first screen.
pub const VIEWS: [(&str, &str); 12] = [
    ("queues", "1"),
    ("queue", "1 Enter"),
    ("item", "1 Enter Enter"),
    ("bits", "2"),
    ("bit", "2 Enter"),
    ("threads", "3"),
    ("timeline", "4"),
    ("worst", "1 w"),
    ("events", "5"),
    ("event", "1 w e"),
    ("findings", "6"),
    ("help", "1 ?"),
];

/// The key that `word` names, or else its characters.
pub fn codes(word: &str) -> Vec<KeyCode> {
    match word {
        "Enter" => vec![KeyCode::Enter],
        "Esc" => vec![KeyCode::Esc],
        "Tab" => vec![KeyCode::Tab],
        "Up" => vec![KeyCode::Up],
        "Down" => vec![KeyCode::Down],
        "Left" => vec![KeyCode::Left],
        "Right" => vec![KeyCode::Right],
        "Space" => vec![KeyCode::Char(' ')],
        text => text.chars().map(KeyCode::Char).collect(),
    }
}

pub struct Screen {
    pub demo: Demo,
    pub state: State,
    pub app: App,
    pub size: (u16, u16),
}

impl Screen {
    pub fn new(demo: Demo, firmware: &str) -> Self {
        let origin = Origin {
            target: "demo".into(),
            firmware: Some(firmware.into()),
            ..Origin::default()
        };
        Self {
            state: State::new(demo.symbols(), origin),
            app: App::new(Look::default()),
            size: (80, 24),
            demo,
        }
    }

    pub fn of_scenario(name: &str) -> Self {
        let scenario = emb_scenarios::find(name).expect("a scenario");
        let rate = scenario.link_bytes_per_second.unwrap_or(usize::MAX / 2);
        Self::new(Demo::new(scenario.boot()).bytes_per_second(rate), name)
    }

    /// Lets the target run.
    pub fn run(&mut self, milliseconds: u64) -> &mut Self {
        for start in (0..milliseconds).step_by(10) {
            let slice = Duration::from_millis((milliseconds - start).min(10));
            let inputs = self.demo.run_for(slice);
            self.feed(inputs);
        }
        let inputs = self.demo.flush();
        self.feed(inputs)
    }

    pub fn feed(&mut self, inputs: Vec<Input>) -> &mut Self {
        for input in inputs {
            self.state.feed(Piece::Input(input), &mut ());
        }
        self.state.review();
        self
    }

    /// Passes `event` to what is on screen now.
    pub fn send(&mut self, event: &Event) -> Option<Effect> {
        self.draw();
        self.app.handle(event, &mut self.state)
    }

    /// Presses named keys and types other words.
    pub fn press(&mut self, keys: &str) -> &mut Self {
        for word in keys.split_whitespace() {
            for code in codes(word) {
                self.send(&Event::Key(KeyEvent::from(code)));
            }
        }
        self
    }

    /// The frame that stays once any search is over.
    pub fn draw(&mut self) -> Buffer {
        loop {
            let mut buffer = Buffer::empty(Rect::new(0, 0, self.size.0, self.size.1));
            self.app.draw(&self.state, &mut buffer);
            if !self.app.is_busy() {
                return buffer;
            }
        }
    }
}
