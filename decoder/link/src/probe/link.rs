//! Memory access that leaves the core running.

use std::error::Error;
use std::sync::Arc;

use emb_decoder::memory::{Memory, MemoryError};
use probe_rs::architecture::arm::dp::DpAddress;
use probe_rs::architecture::arm::memory::ArmMemoryInterface;
use probe_rs::architecture::arm::sequences::ArmDebugSequence;
use probe_rs::architecture::arm::{
    ApV2Address, ArmDebugInterface, ArmError, FullyQualifiedApAddress,
};
use probe_rs::config::DebugSequence;
use probe_rs::probe::Probe;
use probe_rs::{CoreType, Permissions, Session};
use probe_rs_target::{ApAddress, CoreAccessOptions};
use self_cell::{MutBorrow, self_cell};

use super::{ProbeInfo, chips, select};
use crate::{Flash, LinkError, ProbeArgs, Target};

/// Most probes default to 1 MHz or less, which carries under 100 KB/s.
const PREFERRED_KHZ: u32 = 4000;

/// Everything needed to attach, now and after the cable has been pulled.
#[derive(Clone)]
pub(super) struct Route {
    arguments: ProbeArgs,
    pub chip: probe_rs::Target,
    probe: ProbeInfo,
    access_port: FullyQualifiedApAddress,
    sequence: Arc<dyn ArmDebugSequence>,
}

impl Route {
    pub(super) fn find(arguments: &ProbeArgs) -> Result<Self, LinkError> {
        let chip = chips::find(arguments)?;
        let (CoreAccessOptions::Arm(core), DebugSequence::Arm(sequence)) = (
            &chip.default_core().core_access_options,
            &chip.debug_sequence,
        ) else {
            let cause = format!("{} has no Arm debug port", chip.name);
            return Err(LinkError::new(cause, "Check --chip."));
        };
        let debug_port = core
            .targetsel
            .map_or(DpAddress::Default, DpAddress::Multidrop);
        let access_port = match core.ap {
            ApAddress::V1(port) => FullyQualifiedApAddress::v1_with_dp(debug_port, port),
            ApAddress::V2(base) => {
                FullyQualifiedApAddress::v2_with_dp(debug_port, ApV2Address::new(base))
            }
        };
        let (sequence, probe) = (Arc::clone(sequence), select::choose(arguments)?);
        Ok(Self {
            arguments: arguments.clone(),
            chip,
            probe,
            access_port,
            sequence,
        })
    }

    /// Calls `attach` with the probe at the user's speed, or else at a good one and then its own.
    pub(super) fn with_probe<T>(
        &self,
        attach: impl Fn(Probe) -> Result<T, Box<dyn Error>>,
    ) -> Result<(T, u32), LinkError> {
        let attempt = |speed| {
            let probe = select::open(&self.arguments, &self.probe, speed)?;
            let speed = probe.speed_khz();
            Ok((
                attach(probe).map_err(|error| self.no_answer(&*error))?,
                speed,
            ))
        };
        match self.arguments.speed {
            Some(speed) => attempt(Some(speed)),
            None => attempt(Some(PREFERRED_KHZ)).or_else(|_| attempt(None)),
        }
    }

    fn no_answer(&self, error: &dyn Error) -> LinkError {
        LinkError::because(
            format!("the probe cannot reach a {}", self.chip.name),
            error,
            "Check power, wiring and --chip; then try --speed 100 or --connect-under-reset.",
        )
    }

    fn attach(&self) -> Result<(Connection, u32), LinkError> {
        self.with_probe(|mut probe| {
            probe.attach_to_unspecified()?;
            let interface = probe.try_into_arm_debug_interface(Arc::clone(&self.sequence));
            let mut interface = interface.map_err(|(_, error)| error)?;
            interface.select_debug_port(self.access_port.dp())?;
            // The vendor's set-up does not halt the core, and is given no permission to erase.
            if self.stops_bus_in_sleep() || interface.memory_interface(&self.access_port).is_err() {
                self.sequence.debug_device_unlock(
                    &mut *interface,
                    &self.access_port,
                    &Permissions::new(),
                )?;
            }
            Ok(self.connect(Port::Bare(interface))?)
        })
    }

    /// An STM32's RAM cannot be read during WFI until bits in DBGMCU are set.
    fn stops_bus_in_sleep(&self) -> bool {
        format!("{:?}", self.sequence).starts_with("Stm32")
    }

    fn connect(&self, port: Port) -> Result<Connection, ArmError> {
        Connection::try_new(MutBorrow::new(port), |port| match port.borrow_mut() {
            Port::Bare(interface) => interface.memory_interface(&self.access_port),
            Port::Session(session) => session
                .get_arm_interface()?
                .memory_interface(&self.access_port),
        })
    }
}

enum Port {
    Bare(Box<dyn ArmDebugInterface>),
    /// Left from flashing or resetting. Closing it would let the firmware start unwatched.
    Session(Box<Session>),
}

type Bus<'a> = Box<dyn ArmMemoryInterface + 'a>;

// Opening the memory interface takes several round trips, so it is kept with the port it borrows.
self_cell!(
    struct Connection {
        owner: MutBorrow<Port>,
        #[not_covariant]
        dependent: Bus,
    }
);

/// A target's memory through a probe. After a failure, the next access attaches again.
pub struct ProbeLink {
    pub(super) route: Route,
    connection: Option<Connection>,
    speed_khz: u32,
}

impl ProbeLink {
    pub(super) fn attach(route: Route) -> Result<Self, LinkError> {
        let (connection, speed_khz) = route.attach()?;
        Ok(Self {
            route,
            connection: Some(connection),
            speed_khz,
        })
    }

    pub(super) fn from_session(
        route: Route,
        session: Session,
        speed_khz: u32,
    ) -> Result<Self, LinkError> {
        let connection = route.connect(Port::Session(Box::new(session)));
        let connection = connection.map_err(|error| route.no_answer(&error))?;
        Ok(Self {
            route,
            connection: Some(connection),
            speed_khz,
        })
    }

    /// Frees the probe until the next access.
    pub(super) fn disconnect(&mut self) {
        self.connection = None;
    }

    /// The chip's full name.
    pub fn chip(&self) -> &str {
        &self.route.chip.name
    }

    /// The probe in use.
    pub fn probe(&self) -> &ProbeInfo {
        &self.route.probe
    }

    /// The debug clock.
    pub(crate) fn speed_khz(&self) -> u32 {
        self.speed_khz
    }

    /// Runs `access`, and tells whether it worked. If not, the link is made fit for another.
    fn access(
        &mut self,
        access: impl FnOnce(&mut Bus<'_>) -> Result<(), ArmError>,
    ) -> Result<bool, MemoryError> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.reattach()?,
        };
        let worked = connection.with_dependent_mut(|_, bus| access(bus)).is_ok();
        self.connection = Some(if worked {
            connection
        } else {
            self.recover(connection)?
        });
        Ok(worked)
    }

    fn recover(&mut self, connection: Connection) -> Result<Connection, MemoryError> {
        let port = connection.into_owner().into_inner();
        // After an error, probe-rs's Glasgow driver takes old answers for new ones.
        if self.route.probe.name == "Glasgow" {
            drop(port);
            return self.reattach();
        }
        self.route.connect(port).or_else(|_| self.reattach())
    }

    fn reattach(&mut self) -> Result<Connection, MemoryError> {
        let (connection, speed_khz) = self
            .route
            .attach()
            .map_err(|error| MemoryError::Link(error.cause))?;
        self.speed_khz = speed_khz;
        Ok(connection)
    }
}

impl Memory for ProbeLink {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryError> {
        let skipped = (address % 4) as usize;
        let mut words = vec![0; (skipped + bytes.len()).div_ceil(4)];
        if address.saturating_add(bytes.len() as u64) <= 1 << 32 {
            // A second try tells a glitch from an address where nothing answers.
            for _ in 0..2 {
                if self.access(|bus| bus.read_32(address & !3, &mut words))? {
                    let read = words
                        .iter()
                        .flat_map(|word| word.to_le_bytes())
                        .skip(skipped);
                    bytes
                        .iter_mut()
                        .zip(read)
                        .for_each(|(byte, value)| *byte = value);
                    return Ok(());
                }
            }
        }
        Err(MemoryError::Unreadable {
            address,
            length: bytes.len(),
        })
    }
}

impl Target for ProbeLink {
    fn flash(&mut self) -> Option<&mut dyn Flash> {
        (!self.route.chip.flash_algorithms.is_empty()).then_some(self)
    }

    /// A failed write is not tried again: it may have taken effect.
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), MemoryError> {
        let written = self.access(|bus| {
            match bytes.as_chunks() {
                (words, []) if address.is_multiple_of(4) => {
                    let words: Vec<_> =
                        words.iter().map(|&word| u32::from_le_bytes(word)).collect();
                    bus.write_32(address, &words)?;
                }
                _ => bus.write_8(address, bytes)?,
            }
            bus.flush()
        })?;
        written.then_some(()).ok_or(MemoryError::Unreadable {
            address,
            length: bytes.len(),
        })
    }
}

impl Drop for ProbeLink {
    fn drop(&mut self) {
        if let Some(connection) = &mut self.connection
            && self.route.stops_bus_in_sleep()
        {
            // Puts DBGMCU back. For a core type that is not Cortex-M, no sequence clears DEMCR.
            let sequence = &self.route.sequence;
            let _ = connection.with_dependent_mut(|_, bus| {
                sequence.debug_core_stop(&mut **bus, CoreType::Armv7a)
            });
        }
    }
}
