#define _GNU_SOURCE
#include "shim.h"

#include <linux/filter.h>
#include <linux/if_packet.h>
#include <linux/membarrier.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <rte_interrupts.h>
#include <rte_log.h>
#include <rte_mbuf_pool_ops.h>

#define ASSERT_SAME_OFFSET(field) \
    _Static_assert(offsetof(struct shim_mbuf, field) == offsetof(struct rte_mbuf, field), #field)
ASSERT_SAME_OFFSET(buf_addr);
ASSERT_SAME_OFFSET(data_off);
ASSERT_SAME_OFFSET(nb_segs);
ASSERT_SAME_OFFSET(ol_flags);
ASSERT_SAME_OFFSET(pkt_len);
ASSERT_SAME_OFFSET(data_len);
ASSERT_SAME_OFFSET(buf_len);

int shim_errno(void) { return rte_errno; }

static void (*log_sink)(const char *, size_t, bool);

static ssize_t log_write(void *cookie __rte_unused, const char *text, size_t length) {
    log_sink(text, length, rte_log_cur_msg_loglevel() <= (int)RTE_LOG_ERR);
    return length;
}

int shim_set_log_sink(void (*sink)(const char *, size_t, bool)) {
    log_sink = sink;
    FILE *stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = log_write});
    return stream ? rte_openlog_stream(stream) : -ENOMEM;
}

int shim_add_interrupt_hook(void (*handler)(void *)) {
    struct rte_intr_handle *handle = rte_intr_instance_alloc(RTE_INTR_INSTANCE_F_PRIVATE);
    int always_ready = eventfd(1, EFD_CLOEXEC);
    if (!handle || always_ready < 0) return -ENOMEM;
    /* EAL does not read a descriptor of this type. */
    rte_intr_type_set(handle, RTE_INTR_HANDLE_EXT);
    rte_intr_fd_set(handle, always_ready);
    return rte_intr_callback_register(handle, handler, NULL);
}

/* rte_mempool_populate_default would leave the mbufs of such a pool without an IOVA. */
static int populate_densely(struct rte_mempool *pool) {
    size_t object_size = pool->header_size + pool->elt_size + pool->trailer_size;
    const struct rte_memzone *zone =
        rte_memzone_reserve(pool->name, object_size * (pool->size + 1), pool->socket_id, 0);
    if (!zone) return -rte_errno;
    return rte_mempool_populate_iova(pool, zone->addr, zone->iova, zone->len, NULL, NULL);
}

/* As rte_pktmbuf_pool_create, except for one flag. Without hugepages DPDK would give each mbuf a 4 KB
 * page of its own: all packets would then share a few cache sets, and jumbo mbufs would not fit.
 * Such memory is contiguous for devices too, since it is addressed virtually. */
struct rte_mempool *shim_pool_create(const char *name, unsigned count, unsigned cache,
                                     uint16_t data_room_size, int socket) {
    struct rte_pktmbuf_pool_private private = {.mbuf_data_room_size = data_room_size};
    unsigned flags = rte_eal_has_hugepages() ? 0 : RTE_MEMPOOL_F_NO_IOVA_CONTIG;
    struct rte_mempool *pool = rte_mempool_create_empty(
        name, count, sizeof(struct rte_mbuf) + data_room_size, cache, sizeof private, socket, flags);
    if (!pool) return NULL;
    int result = rte_mempool_set_ops_byname(pool, rte_mbuf_best_mempool_ops(), NULL);
    if (result == 0) {
        rte_pktmbuf_pool_init(pool, &private);
        result = flags ? populate_densely(pool) : rte_mempool_populate_default(pool);
    }
    if (result < 0) {
        rte_mempool_free(pool);
        rte_errno = -result;
        return NULL;
    }
    rte_mempool_obj_iter(pool, rte_pktmbuf_init, NULL);
    return pool;
}

int shim_alloc_bulk(struct rte_mempool *pool, struct rte_mbuf **mbufs, unsigned count) {
    return rte_pktmbuf_alloc_bulk(pool, mbufs, count);
}

void shim_free(struct rte_mbuf *mbuf) { rte_pktmbuf_free(mbuf); }

void shim_request_udp_checksum(struct rte_mbuf *mbuf, bool is_ipv6) {
    mbuf->ol_flags = (is_ipv6 ? RTE_MBUF_F_TX_IPV6 : RTE_MBUF_F_TX_IPV4) | RTE_MBUF_F_TX_UDP_CKSUM;
    /* All lengths are set, since Intel's drivers check even those that they do not need. */
    mbuf->tx_offload = rte_mbuf_tx_offload(RTE_ETHER_HDR_LEN, is_ipv6 ? 40 : 20, 8, 0, 0, 0, 0);
}

int shim_fence_all_threads(void) {
    bool fenced = syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0 &&
                  syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0;
    return fenced ? 0 : -errno;
}

#define SKIP_UNLESS_EQUAL(field, value, skip)                                           \
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field)), \
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, skip)

/* Makes PACKET_FANOUT succeed and do nothing, on the calling thread from now on. af_packet joins a
 * fanout group even for one queue, with a flag that has the kernel reassemble IPv4 fragments. The
 * result is then truncated to one frame's size, so no fragmented packet would get through. */
int shim_ignore_fanout(void) {
    struct sock_filter code[] = {
        SKIP_UNLESS_EQUAL(nr, __NR_setsockopt, 5),
        SKIP_UNLESS_EQUAL(args[1], SOL_PACKET, 3),
        SKIP_UNLESS_EQUAL(args[2], PACKET_FANOUT, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {RTE_DIM(code), code};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0) return -errno;
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) < 0 ? -errno : 0;
}

/* Asks the kernel, since af_packet reports 1500 regardless and /sys may show another namespace. */
int shim_get_interface_mtu(const char *name) {
    struct ifreq request = {0};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    if (fd < 0) return -errno;
    int result = ioctl(fd, SIOCGIFMTU, &request) < 0 ? -errno : request.ifr_mtu;
    close(fd);
    return result;
}

int shim_set_interface_mtu(unsigned interface_index, int mtu) {
    struct ifreq request = {.ifr_mtu = mtu};
    if (!if_indextoname(interface_index, request.ifr_name)) return -errno;
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    if (fd < 0) return -errno;
    int result = ioctl(fd, SIOCSIFMTU, &request) < 0 ? -errno : 0;
    close(fd);
    return result;
}
