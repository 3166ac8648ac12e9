//! A firmware's ELF file: names, source lines, log formats and the kernel's descriptor.
//!
//! Opening reads the file and its symbol table. Debug information is indexed one compilation unit at
//! a time, when a question first needs that unit.

mod backtrace;
mod code;
mod dwarf;
mod fields;
mod logs;
mod ram;
mod sites;
mod symtab;
mod twins;
mod unwind;

use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use emb_trace_format::ObjectId;
use emb_trace_format::descriptor::{Entry, MAGIC, SYMBOL as DESCRIPTOR_SYMBOL, kernel_bit_name};
use object::read::elf::ProgramHeader;
use object::{Object, ObjectSection};

use crate::memory::{Memory, MemoryError};
use crate::snapshot::{Layout, SnapshotError};
use crate::symbols::{Function, LogDecoder, SourceLine, Symbols, exception_label, printable};
pub use backtrace::{Backtrace, Frame};
use dwarf::Dwarf;
pub use ram::Declared;
use symtab::Symtab;
use twins::Twins;
use unwind::FrameTable;
pub use unwind::Registers;

/// Larger files are refused. Firmware with full debug information stays far below.
const MAX_FILE_SIZE: u64 = 2 << 30;
const KERNEL_CRATE: &str = "emb";

/// Why an ELF cannot be used. Each message gives the cause, then the next step.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum ElfError {
    #[error("cannot read {}: {cause}; check the path", path.display())]
    Io {
        path: PathBuf,
        cause: std::io::Error,
    },
    #[error("{} is {found}, not an ELF file; pass the file that cargo wrote under target/", path.display())]
    NotElf { path: PathBuf, found: &'static str },
    #[error("{} is cut short or damaged ({cause}); build or copy it again", path.display())]
    Damaged { path: PathBuf, cause: String },
    #[error("{} is not linked Cortex-M firmware; pass the file under target/thumb*/", path.display())]
    NotFirmware { path: PathBuf },
    #[error("{} is stripped of its symbols; build with `strip = false` and `debug = true`", path.display())]
    Stripped { path: PathBuf },
    #[error("{} has no {DESCRIPTOR_SYMBOL}, so it does not run the emb kernel; pass firmware that depends on emb-kernel and starts it", path.display())]
    NoDescriptor { path: PathBuf },
    #[error("{}: {cause}", path.display())]
    Descriptor { path: PathBuf, cause: SnapshotError },
    #[error("{} is build {elf:08x}, but the target runs build {target:08x}; pass the ELF that was flashed", path.display())]
    OtherBuild {
        path: PathBuf,
        elf: u32,
        target: u32,
    },
}

/// A firmware image with its symbols. Clones share everything.
#[derive(Clone)]
pub struct Elf(Arc<Contents>);

struct Contents {
    path: PathBuf,
    image: Image,
    descriptor_address: u64,
    layout: Layout,
    build_id: OnceLock<Option<u32>>,
    vector_table: Option<Range<u64>>,
    ram: OnceLock<Vec<Range<u64>>>,
    symtab: Symtab,
    twins: Twins,
    dwarf: OnceLock<Dwarf>,
    frame_table: OnceLock<FrameTable>,
    location_fields: OnceLock<Option<sites::LocationFields>>,
    defmt: OnceLock<Result<Option<Arc<defmt_decoder::Table>>, String>>,
}

struct Image {
    bytes: Arc<[u8]>,
    /// Where each piece of the file is loaded, and where it is at run time.
    segments: Vec<(u64, Range<usize>)>,
}

impl Image {
    /// The bytes from `address` to the end of their segment.
    fn tail(&self, address: u64) -> Option<&[u8]> {
        self.segments.iter().find_map(|(start, range)| {
            let offset = usize::try_from(address.checked_sub(*start)?).ok()?;
            (offset < range.len()).then(|| &self.bytes[range.start + offset..range.end])
        })
    }
}

impl std::fmt::Debug for Elf {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Elf").field(&self.0.path).finish()
    }
}

impl Elf {
    /// Reads the firmware at `path`. Rebuilding the file afterwards does not disturb the result.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, ElfError> {
        let path = path.as_ref().to_owned();
        match read_file(&path) {
            Ok(bytes) => Self::parse(path, bytes),
            Err(cause) => Err(ElfError::Io { path, cause }),
        }
    }

    /// Like [`Elf::open`], for bytes in memory. `path` is for messages.
    pub fn parse(path: PathBuf, bytes: Arc<[u8]>) -> Result<Self, ElfError> {
        if !bytes.starts_with(b"\x7fELF") {
            let found = match &bytes[..] {
                [] => "empty",
                [b':', ..] => "Intel HEX",
                [b'U', b'F', b'2', b'\n', ..] => "UF2",
                _ => "some other kind of file",
            };
            return Err(ElfError::NotElf { path, found });
        }
        let file = match object::File::parse(&*bytes) {
            Ok(file) => file,
            Err(cause) => {
                let cause = cause.to_string();
                return Err(ElfError::Damaged { path, cause });
            }
        };
        let object::File::Elf32(elf) = &file else {
            return Err(ElfError::NotFirmware { path });
        };
        let is_arm = file.architecture() == object::Architecture::Arm && file.is_little_endian();
        if !is_arm || file.kind() != object::ObjectKind::Executable {
            return Err(ElfError::NotFirmware { path });
        }
        let symtab = Symtab::new(&file);
        if symtab.is_empty() {
            return Err(ElfError::Stripped { path });
        }
        let Some(descriptor_address) = symtab.address_of(DESCRIPTOR_SYMBOL) else {
            return Err(ElfError::NoDescriptor { path });
        };
        let mut segments = Vec::new();
        for header in elf.elf_program_headers() {
            let (start, length) = header.file_range(elf.endian());
            let range = start as usize..(start + length) as usize;
            if header.p_type(elf.endian()) == object::elf::PT_LOAD && range.end <= bytes.len() {
                segments.push((header.p_paddr(elf.endian()).into(), range.clone()));
                segments.push((header.p_vaddr(elf.endian()).into(), range));
            }
        }
        let vector_table = (file.section_by_name(".vector_table"))
            .map(|section| section.address()..section.address() + section.size());
        let twins = Twins::new(&file);
        let image = Image {
            bytes: bytes.clone(),
            segments,
        };
        let layout = match Layout::read(&mut &image, descriptor_address) {
            Ok(layout) => layout,
            Err(cause) => return Err(ElfError::Descriptor { path, cause }),
        };
        Ok(Self(Arc::new(Contents {
            path,
            image,
            descriptor_address,
            layout,
            build_id: OnceLock::new(),
            location_fields: OnceLock::new(),
            vector_table,
            ram: OnceLock::new(),
            symtab,
            twins,
            dwarf: OnceLock::new(),
            frame_table: OnceLock::new(),
            defmt: OnceLock::new(),
        })))
    }

    /// The file that this came from.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Where this build's kernel keeps its state.
    pub fn layout(&self) -> &Layout {
        &self.0.layout
    }

    /// Where the descriptor lies in flash.
    pub fn descriptor_address(&self) -> u64 {
        self.0.descriptor_address
    }

    /// The address of a symbol whose name is not mangled.
    pub fn symbol_address(&self, name: &str) -> Option<u64> {
        self.0.symtab.address_of(name)
    }

    /// The address of the RTT control block.
    pub fn rtt_address(&self) -> Option<u64> {
        self.symbol_address("_SEGGER_RTT")
    }

    /// The name and extent of every static.
    pub fn statics(&self) -> impl Iterator<Item = (&str, Range<u64>)> {
        (self.0.symtab.statics()).map(|(s, name)| (name, s.address..s.address + s.size))
    }

    /// Refuses a target or capture of another build, whose names would be wrong.
    pub fn check_build(&self, target: u32) -> Result<(), ElfError> {
        match self.build_id() {
            Some(elf) if elf != target => Err(ElfError::OtherBuild {
                path: self.0.path.clone(),
                elf,
                target,
            }),
            _ => Ok(()),
        }
    }

    /// The id of the build in a target whose descriptor is not this one's, for a message to name.
    /// Its descriptor is looked for only near where this one lies.
    pub fn find_other_build(&self, target: &mut dyn Memory) -> Option<u32> {
        const RADIUS: u64 = 64 << 10;
        const STEP: usize = 1024;
        let [code, ..] = self.layout().image_ranges();
        let start = self
            .descriptor_address()
            .saturating_sub(RADIUS)
            .max(code.start)
            & !7;
        for chunk in (start..self.descriptor_address() + RADIUS).step_by(STEP) {
            let mut bytes = [0; STEP + MAGIC.len()];
            target.read(chunk, &mut bytes).ok()?;
            if let Some(offset) = bytes.windows(MAGIC.len()).position(|found| found == MAGIC)
                && let Ok(layout) = Layout::read(target, chunk + offset as u64)
            {
                return layout.build_id(target).ok();
            }
        }
        None
    }

    /// Where the source has the object that the kernel keeps at `address`. They differ in a partition.
    pub fn declared_address(&self, address: u64) -> u64 {
        self.0.twins.declared(address)
    }

    /// The reverse of [`Self::declared_address`].
    pub fn kept_address(&self, address: u64) -> u64 {
        self.0.twins.kept(address)
    }

    /// Names the kernel object at an address, down to the field or element of its static.
    pub fn object_at(&self, address: u64) -> Option<String> {
        self.static_at(self.declared_address(address))
    }

    fn static_at(&self, address: u64) -> Option<String> {
        let (symbol, name) = self.0.symtab.static_at(address)?;
        let offset = address - symbol.address;
        let variable = self.dwarf().static_at(symbol.address);
        Some(match variable.and_then(|v| fields::path(&v, offset)) {
            Some(path) => format!("{name}{}", printable(&path)),
            None if offset == 0 => name.to_owned(),
            None => format!("{name}+{offset:#x}"),
        })
    }

    /// Whether a function begins at `address`, as it would if that were a valid function pointer.
    pub fn starts_function(&self, address: u64) -> bool {
        (self.0.symtab.functions_at(address & !1).first())
            .is_some_and(|f| f.address == address & !1)
    }

    /// Whether it can give fields, source lines and backtraces.
    pub fn has_debug_information(&self) -> bool {
        self.file().section_by_name(".debug_info").is_some()
    }

    fn word(&self, address: u64) -> Option<u32> {
        Some(u32::from_le_bytes(
            *self.0.image.tail(address)?.first_chunk()?,
        ))
    }

    fn file(&self) -> object::File<'_> {
        object::File::parse(&*self.0.image.bytes)
            .expect("these bytes were parsed when the file was opened")
    }

    fn dwarf(&self) -> &Dwarf {
        (self.0.dwarf).get_or_init(|| Dwarf::new(&self.0.image.bytes, &self.file()))
    }

    fn frame_table(&self) -> &FrameTable {
        let section = || dwarf::section(&self.0.image.bytes, &self.file(), ".debug_frame");
        (self.0.frame_table).get_or_init(|| FrameTable::new(section()))
    }

    fn log_table(&self) -> Result<Option<Arc<defmt_decoder::Table>>, String> {
        let parse = || match defmt_decoder::Table::parse(&self.0.image.bytes) {
            Ok(table) => Ok(table.map(Arc::new)),
            Err(cause) => Err(cause.to_string()),
        };
        self.0.defmt.get_or_init(parse).clone()
    }

    fn log_statement(&self, index: u64) -> Option<SourceLine> {
        (self.dwarf()).log_statement(index, self.0.symtab.interned.get(&index)?)
    }
}

/// Reads straight into shared storage, since a second copy of a large file takes noticeable time.
fn read_file(path: &Path) -> std::io::Result<Arc<[u8]>> {
    let mut file = std::fs::File::open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(std::io::Error::other("it is not a regular file"));
    }
    if metadata.len() > MAX_FILE_SIZE {
        return Err(std::io::Error::other("it is larger than 2 GiB"));
    }
    let mut bytes: Arc<[u8]> = std::iter::repeat_n(0, metadata.len() as usize).collect();
    file.read_exact(Arc::get_mut(&mut bytes).expect("nothing shares it yet"))?;
    Ok(bytes)
}

/// The image as it is at reset: flash, and the initial values of statics that have any.
impl Memory for Elf {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryError> {
        (&self.0.image).read(address, bytes)
    }
}

impl Memory for &Image {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryError> {
        let length = bytes.len();
        let mut done = 0;
        while done < length {
            let source = (address.checked_add(done as u64))
                .and_then(|next| self.tail(next))
                .ok_or(MemoryError::Unreadable { address, length })?;
            let count = source.len().min(length - done);
            bytes[done..done + count].copy_from_slice(&source[..count]);
            done += count;
        }
        Ok(())
    }
}

impl Symbols for Elf {
    fn build_id(&self) -> Option<u32> {
        *(self.0.build_id).get_or_init(|| self.layout().build_id(&mut &self.0.image).ok())
    }

    fn object(&self, id: u32) -> Option<String> {
        self.object_at(self.layout().address(ObjectId(id)))
    }

    fn handler(&self, item: u32) -> Option<Function> {
        let item = self.declared_address(self.layout().address(ObjectId(item)));
        let handler = self
            .layout()
            .field(&mut &self.0.image, item, Entry::WorkHandler);
        let function = self.function(handler.ok()?.filter(|&address| address != 0)?);
        // A closure is called through this shim, whose name and line are the standard library's.
        function.filter(|function| !function.name.ends_with("FnOnce::call_once"))
    }

    fn site(&self, id: u32) -> Option<SourceLine> {
        self.location(Some(id).filter(|&id| id != 0)?)
    }

    fn label_site(&self, id: u32) -> Option<SourceLine> {
        let label = self.dwarf().static_at(self.layout().site_address(id))?;
        label.line(gimli::DW_AT_decl_file, gimli::DW_AT_decl_line)
    }

    fn label_text(&self, id: u32) -> Option<String> {
        self.label_at(id)
    }

    fn bit(&self, thread: u32, index: u8) -> Option<String> {
        let application_bits = self.layout().number(Entry::ApplicationBits);
        if let Some(name) = kernel_bit_name(application_bits, index.into()) {
            return Some(name.into());
        }
        let thread = self.declared_address(self.layout().address(ObjectId(thread)));
        let (symbol, _) = self.0.symtab.static_at(thread)?;
        symtab::bit_name(&self.0.symtab.bits, &symbol.path(), index)
    }

    fn interrupt(&self, exception: u32) -> Option<String> {
        const FIRST_IRQ: u32 = 16;
        if exception < FIRST_IRQ {
            return Some(exception_label(exception));
        }
        let table = self.0.vector_table.as_ref()?;
        let slot = Some(table.start + 4 * u64::from(exception)).filter(|a| table.contains(a))?;
        let handler = self.word(slot).filter(|&handler| handler != 0)?;
        // Several names mean the default handler, or handlers that the compiler merged.
        match self.0.symtab.functions_at(u64::from(handler & !1)) {
            [only] => Some(symtab::shorten(&only.path())),
            _ => None,
        }
    }

    fn function(&self, address: u64) -> Option<Function> {
        let symbols = self.0.symtab.functions_at(address & !1);
        let start = symbols.first()?.address;
        let mut names: Vec<_> = (symbols.iter().take(3))
            .map(|symbol| symtab::shorten(&symbol.path()))
            .collect();
        names.dedup();
        Some(Function {
            name: names.join(" or "),
            source: self.dwarf().definition(start),
        })
    }

    fn instruction(&self, address: u32) -> Option<Function> {
        let frames = self.calls_at(address & !1);
        // An access is usually in the standard library's or a register crate's code, inlined.
        let call = frames.application_frame().or(frames.frames.last())?;
        Some(Function {
            name: symtab::shorten(call.function.as_ref()?),
            source: call.source.clone(),
        })
    }

    /// A twin keeps its own name here: a partition that points at one has not passed its object.
    fn variable(&self, address: u32) -> Option<String> {
        let address = u64::from(address);
        // Symbols of sections that are not loaded have small numbers for addresses.
        let in_ram = self.ram().iter().any(|ram| ram.contains(&address));
        let exists = in_ram || self.0.image.tail(address).is_some();
        exists.then(|| self.static_at(address))?
    }

    fn log_decoder(&self) -> Option<Box<dyn LogDecoder>> {
        let table = match self.log_table() {
            Ok(table) => table?,
            Err(cause) => return Some(Box::new(logs::Undecodable(Some(cause)))),
        };
        let kernel_clock = self.symbol_address("__DEFMT_MARKER_EMB_TICKS").is_some();
        Some(Box::new(logs::Defmt::new(
            self.clone(),
            table,
            kernel_clock,
        )))
    }
}
