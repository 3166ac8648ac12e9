//! Where things are: the memories, the devices, and the areas that the linker fills with statics.

use std::ops::Range;

use toml::Spanned;

use crate::file::{self, Attribute, Bytes, Name, Table};
use crate::path::{RustPath, is_identifier};
use crate::{Refusal, require};

/// The MPU's unit.
pub const GRANULE: u64 = 32;
/// The system control space, with the MPU itself, and the vendor's part above it.
const SYSTEM_SPACE: u64 = 0xe000_0000;
/// Crates whose statics privileged code trusts.
const KERNEL_CRATES: [&str; 6] = [
    "emb",
    "emb_trace_format",
    "cortex_m",
    "cortex_m_rt",
    "defmt",
    "rtt_target",
];

pub struct Memory {
    /// In the linker script. cortex-m-rt needs one to be `FLASH` and one `RAM`.
    pub script_name: String,
    pub addresses: Range<u64>,
    pub attributes: Vec<Attribute>,
}

pub struct Device {
    pub name: String,
    pub addresses: Range<u64>,
}

/// A module, or a whole crate, whose statics lie in one area.
pub struct Module {
    /// As the firmware's root names it.
    pub written: RustPath,
    /// From the name of its crate on, as symbols have it.
    pub absolute: RustPath,
}

/// The statics of a partition or of a shared region.
pub struct Area {
    pub name: String,
    /// "partition" or "region".
    pub noun: &'static str,
    pub modules: Vec<Module>,
    /// The [`Memory::script_name`] of where it is.
    pub memory: String,
    pub attributes: Vec<Attribute>,
}

impl Area {
    pub fn is(&self, attribute: Attribute) -> bool {
        self.attributes.contains(&attribute)
    }

    /// The linker's symbol for one of its bounds.
    pub fn symbol(&self, bound: &str) -> String {
        format!("__emb_{bound}__{}", self.name)
    }
}

#[derive(Default)]
pub struct Layout {
    pub memories: Vec<Memory>,
    pub devices: Vec<Device>,
    pub areas: Vec<Area>,
    /// Those of memories and devices.
    ranges: Vec<(String, Range<u64>)>,
    /// Those of devices, regions and partitions, in lower case.
    names: Vec<String>,
}

impl Layout {
    pub fn new(memories: &Spanned<Table<String, file::Memory>>) -> Result<Self, Refusal> {
        let mut layout = Self::default();
        for (index, (name, memory)) in memories.get_ref().0.iter().enumerate() {
            let attributes = memory.attributes.clone();
            let is_flash = attributes.contains(&Attribute::Flash);
            require!(
                !attributes.is_empty() && (!is_flash || attributes.len() == 1),
                name,
                "give memory `{name}` the attribute \"flash\" alone, or some of \"ram\", \"dma\" and \"retained\""
            );
            let is_first = |&main: &Attribute| {
                attributes.contains(&main) && layout.memory_with(&[main]).is_none()
            };
            let main = [Attribute::Flash, Attribute::Ram]
                .into_iter()
                .find(is_first);
            let script_name = main.map_or(format!("MEMORY_{index}"), |it| it.name().to_uppercase());
            let addresses =
                layout.claim(format!("memory `{name}`"), &memory.origin, &memory.size)?;
            layout.memories.push(Memory {
                script_name,
                addresses,
                attributes,
            });
        }
        for needed in [Attribute::Flash, Attribute::Ram] {
            require!(
                layout.memory_with(&[needed]).is_some(),
                memories,
                "no memory has the attribute {:?}; add one under [memory]",
                needed.name()
            );
        }
        Ok(layout)
    }

    /// The first memory that has all of `attributes`.
    pub fn memory_with(&self, attributes: &[Attribute]) -> Option<&Memory> {
        let suits = |memory: &&Memory| attributes.iter().all(|it| memory.attributes.contains(it));
        self.memories.iter().find(suits)
    }

    /// The index of the area that holds the static `path`. The rest are in kernel memory.
    pub fn area_of(&self, path: &RustPath) -> Option<usize> {
        let holds =
            |module: &Module| path.is_within(&module.written) || path.is_within(&module.absolute);
        self.areas
            .iter()
            .position(|it| it.modules.iter().any(holds))
    }

    pub fn add_device(&mut self, name: &Name, device: &file::Device) -> Result<(), Refusal> {
        self.name(name)?;
        let addresses = self.claim(format!("device `{name}`"), &device.origin, &device.size)?;
        for number in [&device.origin, &device.size] {
            require!(
                u64::from(number.get_ref().0) % GRANULE == 0,
                number,
                "the MPU works in blocks of {GRANULE} bytes; make the origin and the size of device `{name}` multiples of that"
            );
        }
        let name = name.to_string();
        self.devices.push(Device { name, addresses });
        Ok(())
    }

    /// Adds an area that holds `modules` of the crate `own`, and `crates`. With neither, it holds
    /// the module that has its name.
    pub fn add_area(
        &mut self,
        own: &str,
        (noun, name): (&'static str, &Name),
        (modules, crates): (&[Spanned<RustPath>], &[Spanned<RustPath>]),
        attributes: &[Attribute],
    ) -> Result<(), Refusal> {
        self.name(name)?;
        require!(
            !attributes.contains(&Attribute::Flash),
            name,
            "{noun} `{name}` holds variables, which cannot be in flash; every partition can read constants already"
        );
        let needed = if attributes.is_empty() {
            &[Attribute::Ram]
        } else {
            attributes
        };
        let memory = self.memory_with(needed).ok_or_else(|| {
            let needed: Vec<_> = needed.iter().map(|it| it.name()).collect();
            let message = format!(
                "{noun} `{name}` needs a memory with the attributes {needed:?}; add one under [memory]"
            );
            Refusal::at(name, message)
        })?;
        self.areas.push(Area {
            name: name.to_string(),
            noun,
            modules: Vec::new(),
            memory: memory.script_name.clone(),
            attributes: attributes.to_vec(),
        });

        let namesake = (modules.is_empty() && crates.is_empty())
            .then(|| Spanned::new(name.span(), RustPath(vec![name.to_string()])));
        for module in modules.iter().chain(&namesake) {
            let absolute = [&[own.to_owned()], &module.get_ref().0[..]].concat();
            self.add_module(own, module, RustPath(absolute))?;
        }
        crates
            .iter()
            .try_for_each(|path| self.add_module(own, path, path.get_ref().clone()))
    }

    /// Adds to the last area.
    fn add_module(
        &mut self,
        own: &str,
        written: &Spanned<RustPath>,
        absolute: RustPath,
    ) -> Result<(), Refusal> {
        let tables = RustPath(vec![own.to_owned(), "system".to_owned()]);
        require!(
            !tables.is_within(&absolute) && !KERNEL_CRATES.contains(&absolute.0[0].as_str()),
            written,
            "`{written}` holds the kernel's own state, which no partition may reach; name a module of the application"
        );
        for area in &self.areas {
            for other in &area.modules {
                require!(
                    !absolute.is_within(&other.absolute) && !other.absolute.is_within(&absolute),
                    written,
                    "`{written}` overlaps `{}` of {} `{}`; a static has one home, so list modules that are not inside each other",
                    other.written,
                    area.noun,
                    area.name
                );
            }
        }
        let written = written.get_ref().clone();
        let area = self.areas.last_mut().expect("the caller has added one");
        area.modules.push(Module { written, absolute });
        Ok(())
    }

    fn name(&mut self, name: &Name) -> Result<(), Refusal> {
        let lower = name.get_ref().to_lowercase();
        require!(
            is_identifier(&lower) && !lower.starts_with('_'),
            name,
            "{:?} cannot be a name; start with a letter, and go on with ASCII letters, digits and `_`",
            name.get_ref()
        );
        require!(
            !self.names.contains(&lower),
            name,
            "another partition, region or device is named `{name}`; rename one"
        );
        self.names.push(lower);
        Ok(())
    }

    fn claim(
        &mut self,
        owner: String,
        origin: &Spanned<Bytes>,
        size: &Spanned<Bytes>,
    ) -> Result<Range<u64>, Refusal> {
        let start = u64::from(origin.get_ref().0);
        let end = start + u64::from(size.get_ref().0);
        require!(start < end, size, "{owner} is empty; give it a size");
        require!(
            end <= SYSTEM_SPACE,
            origin,
            "{owner} reaches the system control space, which is the kernel's alone; keep it below {SYSTEM_SPACE:#x}"
        );
        for (other, range) in &self.ranges {
            require!(
                end <= range.start || range.end <= start,
                origin,
                "{owner} overlaps {other}, which is {range:#x?}; correct an origin or a size"
            );
        }
        self.ranges.push((owner, start..end));
        Ok(start..end)
    }
}
