//! The classic BPF program that keeps the host's own traffic out of a shared interface's ring.

use libc::{
    BPF_ABS, BPF_B, BPF_H, BPF_IND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_LDX, BPF_MSH, BPF_RET, sock_filter,
};

/// Accepts UDP for `port`, ARP replies and neighbour advertisements.
pub(super) fn build_udp_filter(port: u16) -> Vec<sock_filter> {
    const UDP: u32 = 17;
    let load_byte = |offset| (BPF_LD | BPF_B | BPF_ABS, offset);
    let load_half = |offset| (BPF_LD | BPF_H | BPF_ABS, offset);
    // The index register holds the length of an IPv4 header.
    let load_l4_half = |offset: u32| (BPF_LD | BPF_H | BPF_IND, 14 + offset);
    let rules = [
        vec![(load_half(12), 0x0800), (load_byte(23), UDP), (load_l4_half(2), port.into())],
        vec![(load_half(12), 0x86dd), (load_byte(20), UDP), (load_half(56), port.into())],
        vec![(load_half(12), 0x86dd), (load_byte(20), 58), (load_byte(54), 136)],
        vec![(load_half(12), 0x0806), (load_half(20), 2)],
    ];
    let instruction =
        |(code, k): (u32, u32), jf: usize| sock_filter { code: code as u16, jt: 0, jf: jf as u8, k };
    let mut code = vec![instruction((BPF_LDX | BPF_B | BPF_MSH, 14), 0)];
    for conditions in rules {
        for (index, &(load, value)) in conditions.iter().enumerate() {
            let to_next_rule = 2 * (conditions.len() - index) - 1;
            code.extend([instruction(load, 0), instruction((BPF_JMP | BPF_JEQ, value), to_next_rule)]);
        }
        code.push(instruction((BPF_RET, u32::MAX), 0));
    }
    code.push(instruction((BPF_RET, 0), 0));
    code
}
