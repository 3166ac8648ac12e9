//! Intrusive circular lists of statics.

use core::cell::Cell;
use core::ptr;

use crate::lock::Locked;

/// A cell that may point to a static.
pub(crate) type Link<T> = Cell<Option<&'static T>>;

/// Something that can be in one list at a time.
pub(crate) trait Node: Sized + 'static {
    fn links<'l>(&'static self, lock: Locked<'l>) -> &'l Links<Self>;
}

/// A node's neighbours. `next` comes first, for debuggers, and is none outside a list.
#[repr(C)]
pub(crate) struct Links<T: 'static> {
    pub(crate) next: Link<T>,
    previous: Link<T>,
}

impl<T> Links<T> {
    pub(crate) const fn new() -> Self {
        Self {
            next: Cell::new(None),
            previous: Cell::new(None),
        }
    }

    pub(crate) fn is_linked(&self) -> bool {
        self.next.get().is_some()
    }
}

/// A list, which is one pointer to its first node. Every operation but the searches is O(1).
#[repr(transparent)]
pub(crate) struct List<T: 'static>(Link<T>);

impl<T: Node> List<T> {
    pub(crate) const fn new() -> Self {
        Self(Cell::new(None))
    }

    #[inline(always)]
    pub(crate) fn first(&self) -> Option<&'static T> {
        self.0.get()
    }

    /// The node after `node`, which is in this list.
    #[inline(always)]
    pub(crate) fn after(&self, lock: Locked<'_>, node: &'static T) -> Option<&'static T> {
        node.links(lock)
            .next
            .get()
            .filter(|&next| !is(self.first(), next))
    }

    /// The nodes in order. The one just yielded may be removed.
    pub(crate) fn iter(&self, lock: Locked<'_>) -> impl Iterator<Item = &'static T> {
        core::iter::successors(self.first(), move |&node| self.after(lock, node))
    }

    pub(crate) fn push_back(&self, lock: Locked<'_>, node: &'static T) {
        match self.first() {
            Some(first) => link_before(lock, node, first),
            None => self.start_with(lock, node),
        }
    }

    /// Puts `node` in a list that is empty.
    #[inline(always)]
    pub(crate) fn start_with(&self, lock: Locked<'_>, node: &'static T) {
        node.links(lock).next.set(Some(node));
        node.links(lock).previous.set(Some(node));
        self.0.set(Some(node));
    }

    pub(crate) fn push_front(&self, lock: Locked<'_>, node: &'static T) {
        self.push_back(lock, node);
        self.0.set(Some(node));
    }

    /// Inserts `node` after the last one that `stays_ahead`. The search starts from the back,
    /// where a later deadline or an equal priority belongs.
    #[inline(always)]
    pub(crate) fn insert_sorted(
        &self,
        lock: Locked<'_>,
        node: &'static T,
        stays_ahead: impl Fn(&'static T) -> bool,
    ) {
        let Some(mut behind) = self.first().filter(|&first| stays_ahead(first)) else {
            return self.push_front(lock, node);
        };
        while let Some(ahead) = behind
            .links(lock)
            .previous
            .get()
            .filter(|&ahead| !stays_ahead(ahead))
        {
            behind = ahead;
        }
        link_before(lock, node, behind);
    }

    /// Removes `node`, which is in this list.
    pub(crate) fn remove(&self, lock: Locked<'_>, node: &'static T) {
        let links = node.links(lock);
        let next = links.next.take();
        if is(next, node) {
            self.0.set(None);
        } else if let (Some(next), Some(previous)) = (next, links.previous.get()) {
            previous.links(lock).next.set(Some(next));
            next.links(lock).previous.set(Some(previous));
            if is(self.first(), node) {
                self.0.set(Some(next));
            }
        }
    }
}

fn link_before<T: Node>(lock: Locked<'_>, node: &'static T, behind: &'static T) {
    let ahead = behind.links(lock).previous.replace(Some(node));
    node.links(lock).next.set(Some(behind));
    node.links(lock).previous.set(ahead);
    if let Some(ahead) = ahead {
        ahead.links(lock).next.set(Some(node));
    }
}

/// Whether `link` points to `node`.
#[inline(always)]
pub(crate) fn is<T>(link: Option<&T>, node: &T) -> bool {
    ptr::eq(link.map_or(ptr::null(), ptr::from_ref), node)
}
