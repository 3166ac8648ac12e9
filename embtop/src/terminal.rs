//! Runs the app on the real terminal, and puts the terminal back however the program ends.

use std::io::{self, BufWriter, Stdout};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use crossterm::event::{DisableMouseCapture, EnableMouseCapture, Event, MouseEventKind};
use crossterm::terminal::{EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute, terminal};
use parking_lot::Mutex;
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;

use crate::app::{App, Effect};
use crate::state::State;

const FRAME: Duration = Duration::from_millis(80);
const FRAME_BYTES: usize = 64 << 10;

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// ratatui's own drop prints an error, which panics once the terminal has closed.
struct Screen(ManuallyDrop<Terminal<CrosstermBackend<BufWriter<Stdout>>>>);

impl Screen {
    fn take() -> io::Result<Self> {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            report(panic);
        }));
        let backend = CrosstermBackend::new(BufWriter::with_capacity(FRAME_BYTES, io::stdout()));
        let screen = Self(ManuallyDrop::new(Terminal::new(backend)?));
        enter()?;
        Ok(screen)
    }

    fn repaint(&mut self) -> io::Result<()> {
        // ratatui then takes the last frame to have been blank.
        self.0.swap_buffers();
        execute!(io::stdout(), terminal::Clear(terminal::ClearType::All))
    }

    /// In raw mode the terminal does not send this signal itself.
    fn suspend(&mut self) -> io::Result<()> {
        #[cfg(unix)]
        {
            restore();
            signal_hook::low_level::raise(signal_hook::consts::SIGTSTP)?;
            enter()?;
        }
        self.repaint()
    }
}

fn enter() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    IS_TAKEN.store(true, Ordering::SeqCst);
    execute!(io::stdout(), EnterAlternateScreen, EnableMouseCapture)
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

fn restore() {
    if IS_TAKEN.swap(false, Ordering::SeqCst) {
        // These fail only if the terminal is gone.
        let _ = execute!(
            io::stdout(),
            DisableMouseCapture,
            LeaveAlternateScreen,
            cursor::Show
        );
        let _ = terminal::disable_raw_mode();
    }
}

/// crossterm never returns from reading a terminal that has closed, so a thread is left to do it.
fn read_events() -> Receiver<Event> {
    let (sender, events) = mpsc::channel();
    std::thread::spawn(move || {
        while crossterm::event::read().is_ok_and(|event| sender.send(event).is_ok()) {}
    });
    events
}

/// Shows `app` on the terminal, and saves its captures in `directory`.
/// Returns when the user quits, the terminal closes or `stop` is set.
pub fn show(
    mut app: App,
    state: &Mutex<State>,
    directory: &Path,
    stop: &AtomicBool,
) -> io::Result<()> {
    let mut screen = Screen::take()?;
    let events = read_events();
    let (mut drawn, mut last_frame) = (None, Instant::now());
    while !stop.load(Ordering::Relaxed) && IS_TAKEN.load(Ordering::SeqCst) {
        let mut locked = state.lock();
        app.message = locked.take_news().pop().or(app.message);
        let revision = Some(locked.revision());
        drop(locked);
        if drawn.is_none() || app.is_busy() || drawn != revision && last_frame.elapsed() >= FRAME {
            (drawn, last_frame) = (revision, Instant::now());
            // The lock is not held while writing, so a slow terminal never delays the trace.
            let frame = screen
                .0
                .draw(|frame| app.draw(&state.lock(), frame.buffer_mut()));
            if frame.is_err() {
                break;
            }
        }
        let event = match events.recv_timeout(if app.is_busy() { Duration::ZERO } else { FRAME }) {
            Ok(event) => event,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => break,
        };
        if matches!(event, Event::Mouse(mouse) if mouse.kind == MouseEventKind::Moved) {
            continue;
        }
        // Each key acts on what the one before it drew.
        drawn = None;
        let effect = app.handle(&event, &mut state.lock());
        match effect {
            Some(Effect::Quit) => break,
            Some(Effect::Suspend) => screen.suspend()?,
            Some(Effect::Repaint) => screen.repaint()?,
            Some(Effect::Save(clip)) => {
                app.message = Some(match clip.save(directory) {
                    Ok(path) => format!("Saved {}", path.display()),
                    Err(error) => error.to_string(),
                });
            }
            None => {}
        }
    }
    Ok(())
}
