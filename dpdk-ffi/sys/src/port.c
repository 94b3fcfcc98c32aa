/* Ethernet devices. */
#include "shim.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include <rte_bus.h>
#include <rte_ip.h>
#include <rte_timer.h>
#include <rte_udp.h>

/* Matches the device's name, because some drivers give their ports another. */
int shim_port_find(const char *device) {
    uint16_t port;
    RTE_ETH_FOREACH_DEV(port) {
        struct rte_eth_dev_info info;
        if (rte_eth_dev_info_get(port, &info) == 0 && !strcmp(rte_dev_name(info.device), device))
            return port;
    }
    return -ENODEV;
}

bool shim_port_is_physical(uint16_t port) {
    struct rte_eth_dev_info info;
    return rte_eth_dev_info_get(port, &info) == 0 && strcmp(rte_bus_name(rte_dev_bus(info.device)), "vdev");
}

static bool has_driver(uint16_t port, const char *name) {
    struct rte_eth_dev_info info;
    return rte_eth_dev_info_get(port, &info) == 0 && !strcmp(info.driver_name, name);
}

static bool is_tap(uint16_t port) { return has_driver(port, "net_tap") || has_driver(port, "net_tun"); }

bool shim_port_has_direct_tx(uint16_t port) { return is_tap(port) || has_driver(port, "net_pcap"); }

/* net_tap refuses a frame whose pkt_len exceeds the ethdev's MTU, which it does not let exceed 1504. It
 * writes data_len bytes, however, so on these ports a jumbo frame is passed with a standard pkt_len. */
static bool is_jumbo_tap[RTE_MAX_ETHPORTS];

static atomic_bool needs_reset[RTE_MAX_ETHPORTS];

void shim_port_request_reset(uint16_t port) { needs_reset[port] = true; }

static int on_reset_event(uint16_t port, enum rte_eth_event_type event __rte_unused,
                          void *argument __rte_unused, void *result __rte_unused) {
    shim_port_request_reset(port);
    return 0;
}

static int set_up_queues(uint16_t port, const struct shim_port_config *config, struct rte_mempool *pool) {
    int socket = rte_eth_dev_socket_id(port);
    /* ena takes only powers of two, and ixgbe's vector code needs them. mlx5 would round up, and so
     * hold more mbufs than the pool was sized for. */
    uint16_t rx = rte_align32prevpow2(config->rx_descriptors);
    uint16_t tx = rte_align32prevpow2(config->tx_descriptors);
    int result = rte_eth_dev_adjust_nb_rx_tx_desc(port, &rx, &tx);
    for (uint16_t queue = 0; result == 0 && queue < config->rx_queue_count; queue++)
        result = rte_eth_rx_queue_setup(port, queue, rx, socket, NULL, pool);
    for (uint16_t queue = 0; result == 0 && queue < config->tx_queue_count; queue++)
        result = rte_eth_tx_queue_setup(port, queue, tx, socket, NULL);
    return result;
}

/* Offloads are requested only where they save significant work, since any disables Intel's vector code. */
int shim_port_configure(uint16_t port, struct shim_port_config *config, struct rte_mempool *pool) {
    struct rte_eth_dev_info info;
    struct rte_eth_conf conf = {0};
    int result = rte_eth_dev_info_get(port, &info);
    if (result < 0) return result;
    /* Virtual devices report a standard frame as their limit, whatever they can carry. */
    bool is_physical = shim_port_is_physical(port);
    bool within_limit = config->mtu + (unsigned)RTE_ETHER_HDR_LEN <= info.max_rx_pktlen;
    is_jumbo_tap[port] = config->mtu > RTE_ETHER_MTU && is_tap(port);
    if (is_jumbo_tap[port]) {
        if ((result = shim_set_interface_mtu(info.if_index, config->mtu)) < 0) return result;
        /* The driver would sum only pkt_len bytes. It sums in software, so nothing is lost. */
        config->udp_checksum = false;
    } else if (config->mtu > RTE_ETHER_MTU && (within_limit || is_physical)) {
        conf.rxmode.mtu = config->mtu;
    } else if (info.max_mtu < RTE_ETHER_MTU) {
        /* gve and virtio take their limit from the hypervisor. */
        conf.rxmode.mtu = info.max_mtu;
    }
    config->udp_checksum &= (info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_UDP_CKSUM) != 0;
    if (config->udp_checksum) conf.txmode.offloads = RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
    uint64_t rss_types = (RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP | RTE_ETH_RSS_TCP) & info.flow_type_rss_offloads;
    if (config->rx_queue_count > 1 && rss_types) {
        conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        conf.rx_adv_conf.rss_conf.rss_hf = rss_types;
    }
    result = rte_eth_dev_configure(port, config->rx_queue_count, config->tx_queue_count, &conf);
    if (result < 0) return result;
    if ((result = set_up_queues(port, config, pool)) < 0) return result;
    /* ena and mlx5 receive the MTU only through this call. */
    if (is_physical && conf.rxmode.mtu > RTE_ETHER_MTU) result = rte_eth_dev_set_mtu(port, config->mtu);
    if (result < 0 && result != -ENOTSUP) return result;
    return rte_eth_dev_callback_register(port, RTE_ETH_EVENT_INTR_RESET, on_reset_event, NULL);
}

enum shim_health shim_port_poll_health(uint16_t port) {
    /* ena's watchdog is a timer on the lcore that started the port, and nothing else would run it. */
    if (rte_lcore_id() != LCORE_ID_ANY) rte_timer_manage();
    if (rte_eth_dev_is_removed(port)) return shim_removed;
    return needs_reset[port] ? shim_needs_reset : shim_healthy;
}

int shim_port_reset(uint16_t port, struct shim_port_config *config, struct rte_mempool *pool) {
    needs_reset[port] = false;
    int result = rte_eth_dev_reset(port);
    if (result == -ENOTSUP) result = rte_eth_dev_stop(port);
    if (result == 0) result = shim_port_configure(port, config, pool);
    if (result < 0) needs_reset[port] = true;
    return result;
}

int shim_port_get_info(uint16_t port, struct shim_port_info *summary) {
    struct rte_eth_dev_info info;
    int result = rte_eth_dev_info_get(port, &info);
    if (result < 0) return result;
    *summary = (struct shim_port_info){info.driver_name, info.max_rx_queues, info.max_tx_queues};
    return 0;
}

int shim_port_set_multicast_addresses(uint16_t port, const uint8_t (*addresses)[6], uint32_t count) {
    struct rte_ether_addr *list = calloc(count + 1, sizeof *list);
    if (!list) return -ENOMEM;
    memcpy(list, addresses, count * sizeof *list);
    int result = rte_eth_dev_set_mc_addr_list(port, list, count);
    free(list);
    return result;
}

int shim_port_get_mac(uint16_t port, uint8_t mac[6]) {
    struct rte_ether_addr address = {0};
    /* A reset that fails leaves the driver with no list of addresses. */
    if (needs_reset[port]) return -EAGAIN;
    int result = rte_eth_macaddr_get(port, &address);
    memcpy(mac, address.addr_bytes, RTE_ETHER_ADDR_LEN);
    return result;
}

uint32_t shim_port_get_speed(uint16_t port) {
    struct rte_eth_link link;
    if (rte_eth_link_get_nowait(port, &link) < 0 || link.link_status != RTE_ETH_LINK_UP) return 0;
    return link.link_speed ? link.link_speed : UINT32_MAX;
}

void shim_port_get_stats(uint16_t port, struct shim_port_stats *stats) {
    struct rte_eth_stats s;
    if (needs_reset[port] || rte_eth_stats_get(port, &s) < 0) return;
    /* A NIC counts failed refills in rx_nombuf, and the packets that those cost in imissed. */
    uint64_t missed = s.imissed + (shim_port_is_physical(port) ? 0 : s.rx_nombuf);
    *stats = (struct shim_port_stats){
        s.ipackets, s.ibytes, s.opackets, s.obytes, missed, s.ierrors, s.oerrors};
}

uint16_t shim_rx_burst(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count) {
    return rte_eth_rx_burst(port, queue, mbufs, count);
}

static void finish_udp_checksum(struct rte_mbuf *mbuf) {
    if ((mbuf->ol_flags & RTE_MBUF_F_TX_L4_MASK) != RTE_MBUF_F_TX_UDP_CKSUM) return;
    void *ip = rte_pktmbuf_mtod_offset(mbuf, void *, mbuf->l2_len);
    struct rte_udp_hdr *udp = RTE_PTR_ADD(ip, mbuf->l3_len);
    bool is_ipv6 = mbuf->ol_flags & RTE_MBUF_F_TX_IPV6;
    size_t ip_len = is_ipv6 ? mbuf->l3_len + rte_be_to_cpu_16(((struct rte_ipv6_hdr *)ip)->payload_len)
                            : rte_be_to_cpu_16(((struct rte_ipv4_hdr *)ip)->total_length);
    mbuf->ol_flags = 0;
    if (ip_len > (size_t)mbuf->data_len - mbuf->l2_len) return;
    udp->dgram_cksum = 0;
    udp->dgram_cksum = is_ipv6 ? rte_ipv6_udptcp_cksum(ip, udp) : rte_ipv4_udptcp_cksum(ip, udp);
}

/* The value that a device expects in the checksum field depends on the driver: Intel and virtio need the sum of
 * the pseudo-header, and ena that or nothing. ena may also offer the offload for IPv4 alone. */
void shim_tx_prepare(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count) {
    for (uint16_t done = 0; done < count; done++) {
        done += rte_eth_tx_prepare(port, queue, mbufs + done, count - done);
        if (done < count) finish_udp_checksum(mbufs[done]);
    }
}

uint16_t shim_tx_burst(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count) {
    return rte_eth_tx_burst(port, queue, mbufs, count);
}

/* These drivers stop at the first frame that fails, and would fail on it again. */
struct shim_direct_tx_stats shim_direct_tx_burst(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs,
                                                 uint16_t count) {
    struct shim_direct_tx_stats stats = {0};
    for (uint16_t index = 0; index < count; index++) {
        struct rte_mbuf *mbuf = mbufs[index];
        stats.sent_bytes += mbuf->pkt_len;
        if (is_jumbo_tap[port] && mbuf->nb_segs == 1)
            mbuf->pkt_len = RTE_MIN(mbuf->pkt_len, (uint32_t)RTE_ETHER_MAX_LEN);
    }
    for (uint16_t index = 0; index < count; index++) {
        index += rte_eth_tx_burst(port, queue, mbufs + index, count - index);
        if (index == count) break;
        struct rte_mbuf *refused = mbufs[index];
        stats.sent_bytes -= refused->nb_segs == 1 ? refused->data_len : refused->pkt_len;
        stats.refused_count++;
        rte_pktmbuf_free(refused);
    }
    return stats;
}
