//! A description that has been checked, with each name resolved.
//!
//! An object's home follows from its path, as the linker's choice does. So naming an object anywhere
//! declares it. What depends on its type is checked later, when the tables are compiled.

use std::collections::{HashMap, HashSet};

use toml::Spanned;

use crate::file::{self, Access, Attribute, File, Name, Right};
use crate::layout::Layout;
use crate::path::{Place, Places};
use crate::{Refusal, require};

/// For the code, the partition's own memory, and the guard below the running thread's stack.
const KERNEL_MPU_REGIONS: usize = 3;
const DEFAULT_MPU_REGIONS: usize = 8;
const KERNEL_STACKS: std::ops::RangeInclusive<u32> = 1024..=1 << 16;

pub struct System {
    /// Its first areas are the partitions', in their order.
    pub layout: Layout,
    pub partitions: Vec<Partition>,
    pub objects: Vec<Object>,
    pub supervisor: Place,
    /// Into `objects`.
    indices: HashMap<Place, usize>,
}

pub struct Partition {
    pub declared: file::Partition,
    pub windows: Vec<(Target, Access)>,
    /// By the index of the object.
    pub grants: Vec<(usize, Vec<Right>)>,
}

/// What a window shows, by its index in the layout.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Region(usize),
    Device(usize),
}

pub struct Object {
    pub place: Place,
    /// The index of its area, unless it is in memory that only the kernel reaches.
    pub area: Option<usize>,
    pub is_granted: bool,
    pub is_queue: bool,
    /// The indices of the threads and queues from which its ceiling follows.
    pub users: Vec<usize>,
}

impl System {
    pub fn resolve(crate_name: &str, file: File) -> Result<Self, Refusal> {
        require!(
            !file.partition.get_ref().0.is_empty(),
            &file.partition,
            "the system has no partition; add a [partition.NAME]"
        );
        let mut system = Self {
            layout: lay_out(crate_name, &file)?,
            partitions: Vec::new(),
            objects: Vec::new(),
            supervisor: file.kernel.supervisor.get_ref().clone(),
            indices: HashMap::new(),
        };
        let mut names = Vec::new();
        for (name, partition) in file.partition.into_inner().0 {
            system.add_partition(&name, partition, file.kernel.mpu_regions.as_ref())?;
            names.push(name);
        }
        // These need every partition's windows, and then every partition's objects.
        let mut lines = HashSet::new();
        for (index, name) in names.iter().enumerate() {
            let partition = std::mem::take(&mut system.partitions[index].declared);
            system.add_own_objects(index, name, &partition)?;
            system.add_grants(index, name, &partition)?;
            for line in partition.interrupts.iter().map(|it| &it.line) {
                require!(
                    lines.insert(line.get_ref().last().to_owned()),
                    line,
                    "`{line}` is delivered twice; an interrupt goes to one thread"
                );
            }
            system.partitions[index].declared = partition;
        }
        system.add_kernel_objects(&file.kernel)?;
        for (mutex, users) in &file.ceilings.0 {
            system.add_ceiling(mutex, users)?;
        }
        Ok(system)
    }

    /// The index of an object that the description names.
    pub fn index_of(&self, place: &Place) -> usize {
        self.indices[place]
    }

    /// The index of the partition that `object` belongs to.
    pub fn owner(&self, object: &Object) -> Option<usize> {
        object.area.filter(|&area| area < self.partitions.len())
    }

    /// The index of the first partition that has `access` to the region `area`.
    pub fn partition_with(&self, access: Access, area: usize) -> Option<usize> {
        let window = (Target::Region(area), access);
        let mut partitions = self.partitions.iter();
        partitions.position(|partition| partition.windows.contains(&window))
    }

    fn add_partition(
        &mut self,
        name: &Name,
        declared: file::Partition,
        mpu_regions: Option<&Spanned<u8>>,
    ) -> Result<(), Refusal> {
        require!(
            !declared.threads.is_empty() || !declared.queues.is_empty(),
            name,
            "nothing would run in partition `{name}`; give it `threads` or `queues`"
        );
        if let Some(percent) = declared.share.as_ref().map(|it| &it.percent) {
            require!(
                *percent.get_ref() <= 100,
                percent,
                "a share is at most 100 percent"
            );
        }
        if let Some(size) = &declared.kernel_stack {
            let kernel_stack = size.get_ref().0;
            require!(
                KERNEL_STACKS.contains(&kernel_stack) && kernel_stack.is_multiple_of(8),
                size,
                "make `kernel_stack` a multiple of 8, from {} to {}",
                KERNEL_STACKS.start(),
                KERNEL_STACKS.end()
            );
        }

        let mut regions = DEFAULT_MPU_REGIONS;
        if let Some(count) = mpu_regions {
            regions = usize::from(*count.get_ref());
            require!(
                regions >= KERNEL_MPU_REGIONS,
                count,
                "the kernel itself needs {KERNEL_MPU_REGIONS} regions of the MPU"
            );
        }
        let (room, wanted) = (regions - KERNEL_MPU_REGIONS, &declared.windows.0);
        require!(
            wanted.len() <= room,
            &wanted[room].0,
            "partition `{name}` has {} windows, and the MPU has room for {room}: {regions} regions, less the kernel's {KERNEL_MPU_REGIONS}. \
             Drop {} of them, such as `{}`; or join regions or neighbouring devices; or raise `mpu_regions` if the chip has more",
            wanted.len(),
            wanted.len() - room,
            wanted[room].0
        );
        let windows = wanted
            .iter()
            .map(|(target, access)| Ok((self.target(target)?, *access)))
            .collect::<Result<_, _>>()?;
        self.partitions.push(Partition {
            declared,
            windows,
            grants: Vec::new(),
        });
        Ok(())
    }

    fn target(&self, name: &Name) -> Result<Target, Refusal> {
        let (mut areas, mut devices) = (self.layout.areas.iter(), self.layout.devices.iter());
        let region = areas.position(|it| it.noun == "region" && it.name == *name.get_ref());
        let device = devices.position(|it| it.name == *name.get_ref());
        let target = region.map(Target::Region).or(device.map(Target::Device));
        target.ok_or_else(|| {
            let message = format!(
                "no region or device is named `{name}`; add [region.{name}] or [device.{name}]"
            );
            Refusal::at(name, message)
        })
    }

    fn add_own_objects(
        &mut self,
        index: usize,
        name: &Name,
        partition: &file::Partition,
    ) -> Result<(), Refusal> {
        let threads = partition.threads.iter().map(|it| (&it.thread, &it.stack));
        let queues = partition.queues.iter().map(|it| (&it.queue, &it.stack));
        let (started, stacks): (Vec<_>, Vec<_>) = threads.chain(queues).unzip();
        let listed = each(&partition.objects);
        refuse_repeats(started.iter().chain(&stacks).copied())?;
        refuse_repeats(&listed)?;
        let woken = partition.interrupts.iter().map(|it| &it.thread);
        let objects = started.into_iter().chain(&listed).chain(woken);
        let objects = objects.chain(&partition.system_queue);
        for place in objects.clone().chain(stacks) {
            require!(
                self.layout.area_of(&place.get_ref().root) == Some(index),
                place,
                "`{place}` is not in a module of partition `{name}`; add its module to `modules` or `crates`, or list it under `grants`"
            );
        }
        for place in objects {
            self.declare(place)?;
        }
        let queues = partition.queues.iter().map(|it| &it.queue);
        for queue in queues.chain(&partition.system_queue) {
            self.objects[self.indices[queue.get_ref()]].is_queue = true;
        }
        Ok(())
    }

    fn add_grants(
        &mut self,
        index: usize,
        name: &Name,
        partition: &file::Partition,
    ) -> Result<(), Refusal> {
        let mut granted = Vec::new();
        for (key, rights) in &partition.grants.0 {
            for place in each(&[parse(key)?]) {
                let object = self.declare(&place)?;
                require!(
                    self.objects[object].area != Some(index),
                    key,
                    "`{place}` is partition `{name}`'s own, so it has every right already; list it under `objects`"
                );
                self.objects[object].is_granted = true;
                self.partitions[index].grants.push((object, rights.clone()));
                granted.push(place);
            }
        }
        refuse_repeats(&granted)
    }

    fn add_kernel_objects(&mut self, kernel: &file::Kernel) -> Result<(), Refusal> {
        let supervisor = &kernel.supervisor;
        if let Some(area) = self.layout.area_of(&supervisor.get_ref().root) {
            let area = &self.layout.areas[area];
            let message = format!(
                "the supervisor is privileged, and `{supervisor}` is in {} `{}`; move it to a module that none lists",
                area.noun, area.name
            );
            return Err(Refusal::at(supervisor, message));
        }
        let (listed, granted) = (each(&kernel.objects), each(&kernel.grants));
        refuse_repeats(&listed)?;
        refuse_repeats(&granted)?;
        for place in &listed {
            let object = self.declare(place)?;
            require!(
                self.owner(&self.objects[object]).is_none(),
                place,
                "`{place}` is in a partition's module; list it among that partition's `objects`"
            );
        }
        for place in &granted {
            let object = self.declare(place)?;
            self.objects[object].is_granted = true;
        }
        Ok(())
    }

    fn add_ceiling(&mut self, key: &Name, users: &[Spanned<Place>]) -> Result<(), Refusal> {
        let mutex = self.declare(&parse(key)?)?;
        require!(
            !users.is_empty() && self.objects[mutex].users.is_empty(),
            key,
            "list the threads that lock `{key}`, once"
        );
        refuse_repeats(users)?;
        let users = users.iter().map(|user| self.declare(user));
        self.objects[mutex].users = users.collect::<Result<_, _>>()?;
        Ok(())
    }

    fn declare(&mut self, place: &Spanned<Place>) -> Result<usize, Refusal> {
        if let Some(&index) = self.indices.get(place.get_ref()) {
            return Ok(index);
        }
        let mut area = self.layout.area_of(&place.get_ref().root);
        if let Some(index) = area.filter(|&area| area >= self.partitions.len()) {
            let region = &self.layout.areas[index];
            require!(
                !region.is(Attribute::Retained),
                place,
                "`{place}` is in region `{}`, which is retained and so never initialised; move the object out of it",
                region.name
            );
            if let Some(reader) = self.partition_with(Access::Read, index) {
                let message = format!(
                    "`{place}` is in region `{}`, which partition `{}` may only read; make that window \"write\", or move the object out of the region",
                    region.name, self.layout.areas[reader].name
                );
                return Err(Refusal::at(place, message));
            }
            area = self.partition_with(Access::Write, index).and(area);
        }
        let place = place.get_ref().clone();
        self.indices.insert(place.clone(), self.objects.len());
        self.objects.push(Object {
            place,
            area,
            is_granted: false,
            is_queue: false,
            users: Vec::new(),
        });
        Ok(self.objects.len() - 1)
    }
}

fn lay_out(crate_name: &str, file: &File) -> Result<Layout, Refusal> {
    let mut layout = Layout::new(&file.memory)?;
    for (name, it) in &file.partition.get_ref().0 {
        layout.add_area(
            crate_name,
            ("partition", name),
            (&it.modules, &it.crates),
            &[],
        )?;
    }
    for (name, it) in &file.region.0 {
        let contents = (&it.modules[..], &it.crates[..]);
        layout.add_area(crate_name, ("region", name), contents, &it.attributes)?;
    }
    for (name, device) in &file.device.0 {
        layout.add_device(name, device)?;
    }
    Ok(layout)
}

/// What the key of a table stands for.
fn parse<T: TryFrom<String, Error = String>>(key: &Name) -> Result<Spanned<T>, Refusal> {
    let value = T::try_from(key.to_string()).map_err(|message| Refusal::at(key, message))?;
    Ok(Spanned::new(key.span(), value))
}

fn each(lists: &[Spanned<Places>]) -> Vec<Spanned<Place>> {
    let mut places = Vec::new();
    for list in lists {
        let listed = list.get_ref().0.iter().cloned();
        places.extend(listed.map(|place| Spanned::new(list.span(), place)));
    }
    places
}

fn refuse_repeats<'p>(places: impl IntoIterator<Item = &'p Spanned<Place>>) -> Result<(), Refusal> {
    let mut seen = HashSet::new();
    for place in places {
        require!(
            seen.insert(place.get_ref()),
            place,
            "`{place}` is listed twice; remove one"
        );
    }
    Ok(())
}
