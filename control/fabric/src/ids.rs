//! Derives IDs by hashing labels, so they are deterministic and independent of other nodes.
//!
//! Generated configurations store the IDs: a change here would disconnect running fabrics from their manager.

use braid_dataplane::lipsin::{TABLE_COUNT, ZFilter};

/// One ID for each table.
pub(crate) type IdSet = [ZFilter; TABLE_COUNT];

/// As in the LIPSIN paper.
const LINK_ID_BIT_COUNTS: [u32; TABLE_COUNT] = [5; TABLE_COUNT];
/// More bits give fewer false positives, and fewer bits let more IDs fit. Each zFilter uses its best table.
const VIRTUAL_LINK_ID_BIT_COUNTS: [u32; TABLE_COUNT] = [7, 7, 6, 6, 5, 5, 5, 4];
/// A false delivery costs no transmission, so the later tables accept some to fit more receivers.
const NODE_ID_BIT_COUNTS: [u32; TABLE_COUNT] = [5, 5, 5, 3, 2, 1, 1, 1];

fn derive_ids<'a>(
    context: &str,
    parts: impl IntoIterator<Item = &'a [u8]>,
    bit_counts: [u32; TABLE_COUNT],
) -> IdSet {
    let mut hasher = blake3::Hasher::new_derive_key(context);
    for part in parts {
        hasher.update(&(part.len() as u64).to_be_bytes()).update(part);
    }
    let mut stream = hasher.finalize_xof();
    let read_block = move || {
        let mut block = [0; blake3::BLOCK_LEN];
        stream.fill(&mut block);
        block
    };
    let mut bytes = std::iter::repeat_with(read_block).flatten();
    bit_counts.map(|bit_count| {
        let mut id = ZFilter::default();
        while id.count_ones() < bit_count {
            id = id.with_bit(bytes.next().unwrap_or_default());
        }
        id
    })
}

/// Derives the IDs of an arc. `parallel_index` counts the earlier links between the same two nodes.
pub(crate) fn derive_link_ids(from: &str, to: &str, parallel_index: usize) -> IdSet {
    derive_ids(
        "braid 1 link id",
        [from.as_bytes(), to.as_bytes(), &(parallel_index as u64).to_be_bytes()],
        LINK_ID_BIT_COUNTS,
    )
}

pub(crate) fn derive_node_ids(label: &str) -> IdSet {
    derive_ids("braid 1 node id", [label.as_bytes()], NODE_ID_BIT_COUNTS)
}

pub(crate) fn derive_virtual_link_ids<'a>(links: impl Iterator<Item = &'a IdSet>) -> IdSet {
    derive_ids("braid 1 virtual link id", links.map(|ids| &ids[0].0[..]), VIRTUAL_LINK_ID_BIT_COUNTS)
}

/// Derives a link's number from the IDs of its two directions, in either order.
pub(crate) fn derive_link_number(forward: &IdSet, reverse: &IdSet) -> u64 {
    let [a, b, c, d, e, f, g, h, ..] = *blake3::hash(&(forward[0] | reverse[0]).0).as_bytes();
    // TOML's integers are signed.
    u64::from_be_bytes([a, b, c, d, e, f, g, h]) >> 1
}
