/* Wrappers for the parts of DPDK that are inline, macros, or laid out differently between versions.
 * Functions that return int return a negative errno on failure. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include <rte_dev.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_lcore.h>
#include <rte_mbuf.h>
#include <rte_version.h>

/* The start of struct rte_mbuf. shim.c asserts every offset. */
struct shim_mbuf {
    uint8_t *buf_addr;
    /* A DPDK that is built without this field has another here. */
    uint64_t buf_iova;
    uint16_t data_off;
    uint16_t refcnt;
    uint16_t nb_segs;
    uint16_t port;
    uint64_t ol_flags;
    uint32_t packet_type;
    uint32_t pkt_len;
    uint16_t data_len;
    uint8_t unused1[12];
    uint16_t buf_len;
};

struct shim_port_config {
    uint16_t mtu;
    uint16_t rx_descriptors;
    uint16_t tx_descriptors;
    uint16_t rx_queue_count;
    uint16_t tx_queue_count;
    /* Cleared if the device lacks the offload. */
    bool udp_checksum;
};

struct shim_port_info {
    /* A C string that lasts as long as the process. */
    const char *driver_name;
    uint16_t max_rx_queues;
    uint16_t max_tx_queues;
};

/* Counters for a driver without a transmit ring. Its own are wrong after it rejects a frame. */
struct shim_direct_tx_stats {
    uint64_t sent_bytes, refused_count;
};

struct shim_port_stats {
    uint64_t rx_packets, rx_bytes, tx_packets, tx_bytes, rx_missed, rx_errors, tx_errors;
};

enum shim_health { shim_healthy, shim_needs_reset, shim_removed };

enum { shim_headroom = RTE_PKTMBUF_HEADROOM };

int shim_errno(void);
int shim_set_log_sink(void (*sink)(const char *text, size_t length, bool is_error));
int shim_add_interrupt_hook(void (*handler)(void *));

struct rte_mempool *shim_pool_create(const char *name, unsigned count, unsigned cache,
                                     uint16_t data_room_size, int socket);
int shim_alloc_bulk(struct rte_mempool *pool, struct rte_mbuf **mbufs, unsigned count);
void shim_free(struct rte_mbuf *mbuf);
void shim_request_udp_checksum(struct rte_mbuf *mbuf, bool is_ipv6);

/* Returns once every thread of the process has passed a full memory barrier. */
int shim_fence_all_threads(void);
int shim_ignore_fanout(void);
int shim_get_interface_mtu(const char *name);
int shim_set_interface_mtu(unsigned interface_index, int mtu);
int shim_port_find(const char *device);
int shim_port_configure(uint16_t port, struct shim_port_config *config, struct rte_mempool *pool);
void shim_port_request_reset(uint16_t port);
/* Call it often, from the thread that starts ports. */
enum shim_health shim_port_poll_health(uint16_t port);
/* Resets and configures the port, and leaves it stopped. After a failure it still needs a reset. */
int shim_port_reset(uint16_t port, struct shim_port_config *config, struct rte_mempool *pool);
int shim_port_get_info(uint16_t port, struct shim_port_info *info);
/* Whether it is on a hardware bus, as opposed to a vdev. */
bool shim_port_is_physical(uint16_t port);
int shim_port_set_multicast_addresses(uint16_t port, const uint8_t (*addresses)[6], uint32_t count);
int shim_port_get_mac(uint16_t port, uint8_t mac[6]);
/* In Mbit/s: 0 without carrier, and UINT32_MAX if the speed is unknown. */
uint32_t shim_port_get_speed(uint16_t port);
void shim_port_get_stats(uint16_t port, struct shim_port_stats *stats);
uint16_t shim_rx_burst(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count);
void shim_tx_prepare(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count);
uint16_t shim_tx_burst(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count);
/* Whether the driver sends with a system call, and so refuses a frame only for an error. */
bool shim_port_has_direct_tx(uint16_t port);
/* Transmits on such a port. It consumes all mbufs: those that the driver refuses are freed. */
struct shim_direct_tx_stats shim_direct_tx_burst(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs,
                                                 uint16_t count);
