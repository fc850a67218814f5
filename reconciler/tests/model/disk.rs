//! One disk's files. A guest writes whenever it can, so each file that a VM has run on holds writes.

use crate::datastores::Placement;

pub const MOST_FILES: usize = 8;
pub const BASE: usize = 0;

/// A set of one disk's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Files(u8);

impl Files {
    pub fn has(self, file: usize) -> bool {
        self.0 & 1 << file != 0
    }

    pub fn add(&mut self, file: usize) {
        self.0 |= 1 << file;
    }

    pub fn remove(&mut self, file: usize) {
        self.0 &= !(1 << file);
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..(u8::BITS - self.0.leading_zeros()) as usize).filter(move |file| self.has(*file))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Id {
    Own,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Catalog {
    Plain,
    /// A First Class Disk that CNS does not know.
    Fcd(Id),
    Cns(Id),
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Disk {
    pub files: Files,
    parents: [u8; MOST_FILES],
    /// The file with the newest writes that no revert has discarded.
    pub newest: usize,
    /// Deltas whose writes a revert has discarded.
    pub discarded: Files,
    /// Deltas whose parent has changed under them, so that they read as garbage.
    pub corrupt: Files,
    pub catalog: Catalog,
    /// The file that an unacknowledged unregister names.
    pub pending_row: Option<usize>,
    pub placement: Placement,
}

impl Disk {
    pub fn provisioned(placement: Placement) -> Self {
        Self {
            files: Files(1 << BASE),
            parents: [0; MOST_FILES],
            newest: BASE,
            discarded: Files::default(),
            corrupt: Files::default(),
            catalog: Catalog::Cns(Id::Own),
            pending_row: None,
            placement,
        }
    }

    pub fn is_in_cns(&self) -> bool {
        self.catalog == Catalog::Cns(Id::Own)
    }

    pub fn parent(&self, file: usize) -> Option<usize> {
        (file != BASE).then(|| self.parents[file].into())
    }

    /// `top`, then its parents.
    pub fn chain(&self, top: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(top), |file| self.parent(*file))
    }

    pub fn children(&self, parent: usize) -> Files {
        let mut children = Files::default();
        self.files
            .iter()
            .filter(|file| self.parent(*file) == Some(parent))
            .for_each(|file| children.add(file));
        children
    }

    /// The files that must stay for these to be readable.
    pub fn needed_by(&self, tops: Files) -> Files {
        let mut needed = Files::default();
        let chains = tops.iter().flat_map(|top| self.chain(top));
        chains.for_each(|file| needed.add(file));
        needed
    }

    /// Lets a guest write to the file.
    pub fn run_on(&mut self, file: usize) {
        self.corrupt = self.corrupt.and(self.children(file));
        self.discarded.remove(file);
        self.newest = file;
    }

    /// Takes the lowest free number, as vSphere does, so names are reused.
    pub fn run_on_new_delta(&mut self, parent: usize) -> usize {
        let free = (0..MOST_FILES).find(|file| !self.files.has(*file));
        let delta = free.expect("the bound allows fewer deltas than a disk has room for");
        self.files.add(delta);
        self.set_parent(delta, parent);
        self.newest = delta;
        delta
    }

    /// Gives up the deltas of a chain that lie above its first needed file, and gives that file.
    pub fn discard_down_to(&mut self, top: usize, needed: Files, delete: bool) -> Option<usize> {
        let chain: Vec<usize> = self.chain(top).collect();
        let kept = chain.iter().position(|file| needed.has(*file))?;
        for &delta in &chain[..kept] {
            self.discarded.add(delta);
            if delete && self.children(delta).is_empty() {
                self.delete(delta);
            }
        }
        Some(chain[kept])
    }

    /// Writes a delta into its parent, whose name survives.
    pub fn merge(&mut self, delta: usize, parent: usize) {
        self.corrupt = self.corrupt.and(self.children(parent));
        for child in self.children(delta).iter() {
            self.set_parent(child, parent);
        }
        if self.newest == delta {
            self.newest = parent;
        }
        self.delete(delta);
    }

    pub fn destroy(&mut self) {
        self.files = Files::default();
    }

    fn delete(&mut self, file: usize) {
        self.files.remove(file);
        self.discarded.remove(file);
        self.corrupt.remove(file);
        self.set_parent(file, BASE);
    }

    fn set_parent(&mut self, file: usize, parent: usize) {
        self.parents[file] = parent.try_into().expect("a disk has few files");
    }
}
