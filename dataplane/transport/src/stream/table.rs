//! Per-stream state, which is allocated one set of streams at a time, on first use.

use dpdk_prefetch::{prefetch_line, prefetch_value};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::limits::{SET_COUNT, WAYS};

/// Returns the set of `stream`, and its way within that set.
#[inline(always)]
pub(super) fn locate_stream(stream: u16) -> (usize, usize) {
    (usize::from(stream) / WAYS % SET_COUNT, usize::from(stream) % WAYS)
}

/// The index of a set that has no entry.
const VACANT: u8 = u8::MAX;

/// One `T` for each set that has been used. The entries are contiguous, so few flows take few cache lines.
#[derive(Debug)]
pub(super) struct SetTable<T> {
    entries: Vec<T>,
    indices: [u8; SET_COUNT],
}

impl<T> Default for SetTable<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), indices: [VACANT; _] }
    }
}

impl<T: Default> SetTable<T> {
    #[inline(always)]
    pub fn get(&self, set: usize) -> Option<&T> {
        self.entries.get(usize::from(self.indices[set % SET_COUNT]))
    }

    #[inline(always)]
    pub fn get_or_default(&mut self, set: usize) -> &mut T {
        match usize::from(self.indices[set % SET_COUNT]) {
            index if index < self.entries.len() => &mut self.entries[index],
            _ => self.insert(set, T::default()),
        }
    }

    #[cold]
    fn insert(&mut self, set: usize, entry: T) -> &mut T {
        self.indices[set % SET_COUNT] = self.entries.len() as u8;
        self.entries.push_mut(entry)
    }

    /// Prefetches what [`Self::get`] reads.
    #[inline(always)]
    pub fn prefetch_index(&self, set: usize) {
        prefetch_line(&self.entries);
        prefetch_line(&self.indices[set % SET_COUNT]);
    }

    #[inline]
    pub fn prefetch_first_entries(&self) {
        const ENTRY_COUNT: usize = 4;
        prefetch_value(&self.entries[..self.entries.len().min(ENTRY_COUNT)]);
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        (0..SET_COUNT).filter_map(|set| Some((set, self.get(set)?)))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.iter_mut()
    }

    #[inline]
    pub fn heap_size(&self) -> usize {
        self.entries.capacity() * size_of::<T>()
    }
}

/// A [`SetTable`] of stream offsets, which must outlive an idle period. They take a few bytes each meanwhile.
#[derive(Debug, Default)]
pub(super) struct OffsetTable<T> {
    table: SetTable<T>,
    /// The serialized entries, while `table` is empty.
    archive: Option<Box<[u8]>>,
}

impl<T: Default + Serialize + DeserializeOwned> OffsetTable<T> {
    #[inline(always)]
    pub fn get_or_default(&mut self, set: usize) -> &mut T {
        if self.table.get(set).is_none() {
            self.restore_archive();
        }
        self.table.get_or_default(set)
    }

    #[cold]
    fn restore_archive(&mut self) {
        let Some(archive) = self.archive.take() else { return };
        let entries: Vec<(usize, T)> =
            postcard::from_bytes(&archive).expect("`archive_entries` has written it");
        for (set, entry) in entries {
            self.table.insert(set, entry);
        }
    }

    /// Serializes the entries, and frees the table.
    pub fn archive_entries(&mut self) {
        if self.table.heap_size() > 0 {
            let archive =
                postcard::to_vec(&Vec::from_iter(self.table.iter())).expect("offsets are serializable");
            (self.table, self.archive) = (SetTable::default(), Some(archive.into()));
        }
    }

    /// The entries that are not archived.
    #[inline]
    pub fn active(&self) -> &SetTable<T> {
        &self.table
    }
}

/// One `T` for each stream of the sets that have been used.
#[derive(Debug, Default)]
pub(super) struct StreamTable<T>(Option<Box<SetTable<[T; WAYS]>>>);

impl<T: Default> StreamTable<T> {
    #[inline(always)]
    pub fn get_mut(&mut self, stream: u16) -> &mut T {
        let (set, way) = locate_stream(stream);
        &mut self.0.get_or_insert_default().get_or_default(set)[way]
    }

    /// Returns `None` if the stream's set has not been allocated.
    #[inline]
    pub fn get(&self, stream: u16) -> Option<&T> {
        let (set, way) = locate_stream(stream);
        Some(&self.0.as_ref()?.get(set)?[way])
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().flat_map(|table| table.values_mut().flatten())
    }

    #[inline]
    pub fn heap_size(&self) -> usize {
        self.0.as_deref().map_or(0, |table| size_of_val(table) + table.heap_size())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn archived_entries_are_restored_on_first_use() {
        let mut table = OffsetTable::<u64>::default();
        (0..SET_COUNT).step_by(3).for_each(|set| *table.get_or_default(set) = 1 << (set / 2));
        for _ in 0..2 {
            table.archive_entries();
        }
        assert_eq!(table.active().heap_size(), 0);
        for set in (0..SET_COUNT).rev() {
            assert_eq!(*table.get_or_default(set), if set % 3 == 0 { 1 << (set / 2) } else { 0 });
        }
    }
}
