//! Values that many cells share, kept once for as long as any uses them.

use std::{
    borrow::Borrow,
    hash::{BuildHasher, Hash},
    ops::Index,
    rc::Rc,
};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::slots::Slots;

#[derive(Clone)]
pub struct Interner<T> {
    /// Each value with its number of uses.
    slots: Slots<(T, u64)>,
    index: Rc<HashTable<(u64, u32)>>,
    hasher: RandomState,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { slots: Slots::default(), index: Rc::default(), hasher: RandomState::default() }
    }
}

impl<T: Clone + Hash + Eq> Interner<T> {
    pub fn find<Q: Hash + Eq + ?Sized>(&self, value: &Q) -> Option<u32>
    where
        T: Borrow<Q>,
    {
        let hash = self.hasher.hash_one(value);
        self.index.find(hash, |&(_, id)| self[id].borrow() == value).map(|&(_, id)| id)
    }

    /// Counts `uses` more uses, each of which must be released.
    pub fn acquire<Q>(&mut self, value: &Q, uses: u64) -> u32
    where
        T: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = T> + ?Sized,
    {
        if let Some(id) = self.find(value) {
            self.slots[id].1 += uses;
            return id;
        }
        let (id, hash) = (self.slots.insert((value.to_owned(), uses)), self.hasher.hash_one(value));
        Rc::make_mut(&mut self.index).insert_unique(hash, (hash, id), |&(hash, _)| hash);
        id
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().map(|(_, (value, _))| value)
    }

    /// Changes every value under its id. Different ones must stay different.
    pub fn rewrite(&mut self, change: impl Fn(&mut T)) {
        let mut index = HashTable::new();
        for id in Vec::from_iter(self.slots.iter().map(|(id, _)| id)) {
            change(&mut self.slots[id].0);
            let hash = self.hasher.hash_one(&self[id]);
            index.insert_unique(hash, (hash, id), |&(hash, _)| hash);
        }
        self.index = Rc::new(index);
    }

    pub fn retain(&mut self, id: u32) {
        self.slots[id].1 += 1;
    }

    pub fn release(&mut self, id: u32) {
        let (_, uses) = &mut self.slots[id];
        *uses -= 1;
        if *uses == 0 {
            let hash = self.hasher.hash_one(self.slots.remove(id).0);
            if let Ok(entry) = Rc::make_mut(&mut self.index).find_entry(hash, |at| at.1 == id) {
                entry.remove();
            }
        }
    }

    pub fn into_garbage(self) -> impl Iterator<Item = usize> {
        self.slots.into_garbage()
    }
}

impl<T: Clone> Index<u32> for Interner<T> {
    type Output = T;

    fn index(&self, id: u32) -> &T {
        &self.slots[id].0
    }
}
