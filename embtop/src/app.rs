//! Where the user is, and what each action does from there.

mod cursor;

use std::collections::HashMap;

use crossterm::event::Event;
use emb_decoder::lint::{Lint, Subject};
use emb_decoder::model::{Context, IrqIx, ItemIx, Moment, PartitionIx, ShareIx, ThreadIx};
use emb_decoder::units::parse_ns;
use ratatui::layout::{Position, Rect};

pub use cursor::Cursor;

use crate::keys::{self, Action};
use crate::save::Clip;
use crate::state::{Evidence, Start, State, Window};
use crate::view::{Events, Look, Timeline};

pub const TABS: [(&str, Page); 7] = [
    ("Queues", Page::Queues),
    ("Bits", Page::Bits),
    ("Threads", Page::Threads),
    ("Timeline", Page::Timeline),
    ("Events", Page::Events),
    ("Findings", Page::Findings),
    ("Protection", Page::Protection),
];
const WHEEL_ROWS: isize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Page {
    Queues,
    Queue(ThreadIx),
    Item(ThreadIx, ItemIx),
    Bits,
    Bit(ThreadIx, u32),
    Threads,
    Timeline,
    Events,
    Findings,
    Protection,
}

/// What a row stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Page(Page),
    Thread(ThreadIx),
    Interrupt(IrqIx),
    Partition(PartitionIx),
    Share(ShareIx),
    Start(Start),
    /// A change to a bit of this thread, by its number.
    Change(ThreadIx, Moment, u64),
    Finding(Lint, Subject),
}

/// What a click does.
#[derive(Clone, Copy)]
pub enum Hotspot {
    Key(Action),
    Column(usize),
    Row(usize),
    Chart,
    Progress,
}

pub type Hotspots = Vec<(Rect, Hotspot)>;

/// What the last line asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prompt {
    Filter,
    Search,
    SeekTo,
}

/// What an action leaves to the program around the app.
pub enum Effect {
    /// Give the terminal back to the shell, until it continues the program.
    Suspend,
    /// Draw all of the screen again.
    Repaint,
    /// End.
    Quit,
    /// Write a capture.
    Save(Clip),
}

/// The user interface, apart from any terminal.
pub struct App {
    pub(crate) look: Look,
    /// The tab, then what has been opened from it.
    pub(crate) path: Vec<Page>,
    pub(crate) cursors: HashMap<Page, Cursor>,
    pub(crate) timeline: Timeline,
    pub(crate) events: Events,
    pub(crate) window: Window,
    /// What a pause shows, while the trace is still taken in.
    pub(crate) frozen: Option<Box<State>>,
    /// How far the help is scrolled, if it is open.
    pub(crate) help: Option<u16>,
    pub(crate) prompt: Option<(Prompt, String)>,
    /// Shown in place of the key hints until the next key.
    pub(crate) message: Option<String>,
    pub(crate) hotspots: Hotspots,
    rewinds: u64,
}

impl App {
    /// An app on its first screen.
    pub fn new(look: Look) -> Self {
        Self {
            look,
            path: vec![Page::Queues],
            cursors: HashMap::new(),
            timeline: Timeline::default(),
            events: Events::default(),
            window: Window::default(),
            frozen: None,
            help: None,
            prompt: None,
            message: None,
            hotspots: Vec::new(),
            rewinds: 0,
        }
    }

    /// Whether a search has more to do in the next frame.
    pub fn is_busy(&self) -> bool {
        self.page() == Page::Events && self.events.is_busy()
    }

    /// Takes a key or a mouse event.
    pub fn handle(&mut self, event: &Event, state: &mut State) -> Option<Effect> {
        let action = keys::action(event, self.prompt.is_some())?;
        self.forget_if_rewound(state);
        self.message = None;
        match action {
            Action::Quit => return Some(Effect::Quit),
            Action::Suspend => return Some(Effect::Suspend),
            Action::Repaint => return Some(Effect::Repaint),
            _ => {}
        }
        if let Some(scroll) = self.help.take() {
            self.help = match action {
                Action::Move(lines) | Action::Wheel(lines) => {
                    Some(scroll.saturating_add_signed(lines as i16))
                }
                Action::Page(pages) => Some(scroll.saturating_add_signed(pages as i16 * 10)),
                _ => None,
            };
        } else if let Some((prompt, text)) = self.prompt.take() {
            self.answer(prompt, text, action, state);
        } else {
            return self.act(action, state);
        }
        None
    }

    pub(crate) fn page(&self) -> Page {
        self.path[self.path.len() - 1]
    }

    /// The last tab shows only for firmware that has something for it.
    pub(crate) fn tabs(&self, state: &State) -> &'static [(&'static str, Page)] {
        let model = state.model();
        let all = model.has_partitions() || model.has_budgets() || self.path[0] == Page::Protection;
        &TABS[..TABS.len() - usize::from(!all)]
    }

    /// After a seek backwards, what was on screen may not have appeared yet.
    pub(crate) fn forget_if_rewound(&mut self, state: &State) {
        if std::mem::replace(&mut self.rewinds, state.rewinds()) != self.rewinds {
            self.path.truncate(1);
            self.cursors.clear();
            self.timeline = Timeline::default();
            self.events.forget();
        }
    }

    fn cursor(&mut self) -> &mut Cursor {
        let page = self.page();
        self.cursors.entry(page).or_default()
    }

    fn act(&mut self, action: Action, live: &mut State) -> Option<Effect> {
        match action {
            Action::Help => self.help = Some(0),
            Action::Tab(tab) => {
                self.go_back_to(1);
                self.path = vec![TABS[tab].1];
            }
            Action::NextTab(step) => {
                let tab = TABS.iter().position(|tab| tab.1 == self.path[0])? as isize;
                let next = (tab + step).rem_euclid(self.tabs(live).len() as isize);
                return self.act(Action::Tab(next as usize), live);
            }
            Action::Click(position) => return self.click(position, live),
            Action::Window => self.window = self.window.other(),
            Action::Reset => {
                live.reset_statistics();
                self.frozen
                    .iter_mut()
                    .for_each(|state| state.reset_statistics());
                self.message = Some("Statistics and findings start again from now.".into());
            }
            Action::Pause => match &mut live.playback {
                Some(playback) if playback.length.is_some() => playback.toggle(),
                _ if self.frozen.is_some() => self.frozen = None,
                _ => self.frozen = Some(Box::new(live.clone())),
            },
            Action::Speed(_) | Action::Seek(_) | Action::SeekTo => self.steer(action, live),
            Action::Filter | Action::Search => {
                let prompt = match (self.page(), action) {
                    (Page::Timeline, _) => return None,
                    (Page::Events, Action::Search) => Prompt::Search,
                    _ => Prompt::Filter,
                };
                self.answer(prompt, String::new(), Action::Erase, live);
            }
            _ => {
                let frozen = self.frozen.take();
                let effect = self.act_on_page(action, frozen.as_deref().unwrap_or(live));
                self.frozen = frozen;
                return effect;
            }
        }
        None
    }

    fn steer(&mut self, action: Action, state: &mut State) {
        let position = state.elapsed();
        match (action, &mut state.playback) {
            (Action::Speed(doublings), Some(playback)) => playback.change_speed(doublings),
            (Action::Seek(steps), Some(playback)) if playback.length.is_some() => {
                playback.skip(position, steps)
            }
            (Action::SeekTo, Some(playback)) if playback.length.is_some() => {
                self.prompt = Some((Prompt::SeekTo, String::new()));
            }
            _ => self.message = Some("That key is for the replay of a capture file.".into()),
        }
    }

    fn answer(&mut self, prompt: Prompt, mut text: String, action: Action, state: &mut State) {
        match action {
            Action::Type(character) => text.push(character),
            Action::Erase => drop(text.pop()),
            Action::Back => text.clear(),
            _ => {}
        }
        match (prompt, action, &mut state.playback) {
            (Prompt::Filter, ..) if self.page() == Page::Events => self.events.filter(&text),
            (Prompt::Filter, ..) => self.cursor().filter.clone_from(&text),
            (Prompt::Search, Action::Open, _) => self.events.search(&text),
            (Prompt::SeekTo, Action::Open, Some(playback)) => match parse_ns(&text) {
                Ok(position) => playback.seek(position),
                Err(error) => self.message = Some(error.to_string()),
            },
            _ => {}
        }
        if !matches!(action, Action::Open | Action::Back) {
            self.prompt = Some((prompt, text));
        }
    }

    fn click(&mut self, position: Position, state: &mut State) -> Option<Effect> {
        let &(area, hotspot) = (self.hotspots.iter()).find(|(area, _)| area.contains(position))?;
        match hotspot {
            Hotspot::Key(action) => return self.act(action, state),
            Hotspot::Column(column) => self.cursor().sort_by(column),
            Hotspot::Row(index) if self.page() == Page::Events => self.events.choose(index),
            Hotspot::Row(index) if index == self.cursor().index => {
                return self.act(Action::Open, state);
            }
            Hotspot::Row(index) => self.cursor().choose(index),
            Hotspot::Chart => (self.timeline).act(
                Action::Click(position),
                self.frozen.as_deref().unwrap_or(state),
            ),
            Hotspot::Progress => {
                let playback = state.playback.as_mut()?;
                let step = playback.length?? / u64::from(area.width);
                playback.seek(step * u64::from(position.x - area.x));
            }
        }
        None
    }

    fn act_on_page(&mut self, action: Action, state: &State) -> Option<Effect> {
        match (action, self.page()) {
            (Action::SaveRecent, _) => return Some(Effect::Save(state.clip_of_history("recent"))),
            (Action::SaveWorst, _) => {
                let clip = self
                    .queue(state)
                    .and_then(|queue| state.clip_of_worst(queue));
                self.message = clip.is_none().then(|| NO_START.into());
                return clip.map(Effect::Save);
            }
            (Action::Worst, _) => {
                let worst = self.queue(state).and_then(|queue| state.worst_start(queue));
                match worst {
                    Some(start) => self.open(Link::Start(start), state),
                    None => self.message = Some(NO_START.into()),
                }
            }
            (Action::Back, Page::Events) if self.path.len() == 1 => self.events.clear(),
            (Action::Back, _) if !self.cursor().filter.is_empty() => self.cursor().filter.clear(),
            (Action::Back, _) => self.go_back_to(self.path.len().max(2) - 1),
            (Action::Events | Action::Open, Page::Timeline) => {
                self.events.go_to(self.timeline.place());
                self.enter(Page::Events);
            }
            (Action::Timeline | Action::Open, Page::Events) => {
                if let Some((evidence, excerpt)) = self.events.selected() {
                    self.timeline = Timeline::showing(evidence, excerpt);
                }
                self.enter(Page::Timeline);
            }
            (_, Page::Timeline) => self.timeline.act(action, state),
            (Action::Wheel(steps), _) => {
                return self.act_on_page(Action::Move(steps * WHEEL_ROWS), state);
            }
            (_, Page::Events) => self.events.act(action),
            (Action::Side(..0), _) => return self.act_on_page(Action::Back, state),
            (Action::Open | Action::Side(_), _) => {
                let link = self.cursor().selected()?;
                self.open(link, state);
            }
            (Action::Timeline, _) => {
                self.timeline = Timeline::default();
                self.enter(Page::Timeline);
            }
            (Action::Events, _) => {
                let link = self.cursor().selected();
                self.list_events(link, state);
            }
            (Action::Move(rows), _) => self.cursor().step(rows),
            (Action::Page(pages), _) => self.cursor().page(pages),
            (Action::First, _) => self.cursor().choose(0),
            (Action::Last, _) => self.cursor().choose(usize::MAX),
            (Action::Sort, _) => self.cursor().sort_by_next(),
            (Action::Reverse, _) => self.cursor().reversed ^= true,
            _ => {}
        }
        None
    }

    fn open(&mut self, link: Link, state: &State) {
        let model = state.model();
        match link {
            Link::Page(page) => self.enter(page),
            Link::Thread(thread) if model[thread].is_queue() => self.enter(Page::Queue(thread)),
            Link::Thread(_) | Link::Interrupt(_) | Link::Partition(_) | Link::Share(_) => {
                self.list_events(Some(link), state)
            }
            Link::Start(start) => self.show(Evidence::of_start(model, start), state),
            Link::Change(thread, at, _) => {
                self.show(Evidence::at(at, Context::Thread(thread)), state)
            }
            Link::Finding(lint, guilty) => {
                let found = (state.findings().iter())
                    .find(|finding| (finding.lint, finding.guilty) == (lint, guilty));
                match (found.map(Evidence::of_finding), guilty) {
                    (Some(evidence), _) if state.excerpt_with(&evidence).is_some() => {
                        self.show(evidence, state)
                    }
                    (_, Subject::Partition(_)) => self.enter(Page::Protection),
                    (_, Subject::Bit(thread, bit)) => self.enter(Page::Bit(thread, bit)),
                    (_, Subject::Code(Context::Item(item)))
                        if let Some(queue) = model[item].queue =>
                    {
                        self.enter(Page::Item(queue, item))
                    }
                    _ => self.enter(Page::Threads),
                }
            }
        }
    }

    fn list_events(&mut self, link: Option<Link>, state: &State) {
        let model = state.model();
        let name = match link {
            Some(Link::Page(Page::Item(_, item)) | Link::Start(Start { item, .. })) => {
                &model[item].name
            }
            Some(
                Link::Page(Page::Queue(thread) | Page::Bit(thread, _))
                | Link::Thread(thread)
                | Link::Change(thread, ..),
            ) => &model[thread].name,
            Some(Link::Interrupt(irq)) => &model[irq].name,
            Some(Link::Partition(partition)) => &model[partition].name,
            Some(Link::Share(share)) => &model[share].name,
            _ => "",
        };
        self.events.go_to(None);
        self.events.filter(name);
        self.enter(Page::Events);
    }

    fn show(&mut self, evidence: Evidence, state: &State) {
        match state.excerpt_with(&evidence) {
            Some(excerpt) => {
                self.timeline = Timeline::showing(evidence, excerpt);
                self.enter(Page::Timeline);
            }
            None => {
                self.message = Some(
                    "The trace around that is no longer kept. w shows the queue's worst start."
                        .into(),
                )
            }
        }
    }

    /// What was opened to show one thing follows the trace again once it is left.
    fn go_back_to(&mut self, depth: usize) {
        for page in self.path.drain(depth..) {
            match page {
                Page::Timeline => self.timeline = Timeline::default(),
                Page::Events => self.events = Events::default(),
                _ => {}
            }
        }
    }

    fn enter(&mut self, page: Page) {
        if let Some(visited) = self.path.iter().position(|&visited| visited == page) {
            self.path.truncate(visited);
        }
        self.path.push(page);
    }

    /// The queue that is open or selected, or else the one with the worst latency.
    fn queue(&self, state: &State) -> Option<ThreadIx> {
        let queue_of = |page| match page {
            Page::Queue(queue) | Page::Item(queue, _) => Some(queue),
            _ => None,
        };
        let selected = match self.cursors.get(&self.path[0]).and_then(Cursor::selected) {
            Some(Link::Page(page)) => Some(page),
            _ => None,
        };
        let mut pages = self.path.iter().copied().chain(selected);
        pages.find_map(queue_of).or_else(|| state.worst_queue())
    }
}

const NO_START: &str = "No start with a known latency has been seen yet.";
