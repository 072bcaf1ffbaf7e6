#include "ipath/ipath_pmd/transport/qp_attributes.hpp"

#include <bit>

#include <fmt/core.h>

#include "ipath/core/error.hpp"

namespace ipath {
namespace {

struct Rule {
    int required = 0;
    int optional = 0;
};

std::optional<Rule> rule_for(Service service, ibv_qp_state from, ibv_qp_state to) {
    const auto by_service = [service](int ud, int connected, int rc_also) {
        if (service == Service::ud) return ud;
        return service == Service::rc ? connected | rc_also : connected;
    };
    const int keys = IBV_QP_PKEY_INDEX | IBV_QP_PORT | by_service(IBV_QP_QKEY, IBV_QP_ACCESS_FLAGS, 0);
    const int alternate = IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS;
    const int sender = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    const int receiver = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    const int running =
        IBV_QP_CUR_STATE | by_service(IBV_QP_QKEY, alternate | IBV_QP_PATH_MIG_STATE, IBV_QP_MIN_RNR_TIMER);
    const auto is = [&](ibv_qp_state a, ibv_qp_state b) { return from == a && to == b; };

    if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) return Rule{};
    if (is(IBV_QPS_RESET, IBV_QPS_INIT)) return Rule{keys, 0};
    if (is(IBV_QPS_INIT, IBV_QPS_INIT)) return Rule{0, keys};
    if (is(IBV_QPS_INIT, IBV_QPS_RTR))
        return Rule{by_service(0, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN, receiver),
                    IBV_QP_PKEY_INDEX | by_service(IBV_QP_QKEY, alternate, 0)};
    if (is(IBV_QPS_RTR, IBV_QPS_RTS)) return Rule{IBV_QP_SQ_PSN | by_service(0, 0, sender), running};
    if (is(IBV_QPS_RTS, IBV_QPS_RTS) || is(IBV_QPS_SQD, IBV_QPS_RTS)) return Rule{0, running};
    if (is(IBV_QPS_RTS, IBV_QPS_SQD)) return Rule{0, IBV_QP_EN_SQD_ASYNC_NOTIFY};
    if (is(IBV_QPS_SQD, IBV_QPS_SQD))
        return Rule{0,
                    IBV_QP_PKEY_INDEX | by_service(IBV_QP_QKEY, IBV_QP_AV | alternate | IBV_QP_PATH_MIG_STATE,
                                                   IBV_QP_PORT | sender | receiver)};
    if (is(IBV_QPS_SQE, IBV_QPS_RTS))
        return Rule{0, IBV_QP_CUR_STATE | by_service(IBV_QP_QKEY, IBV_QP_ACCESS_FLAGS, 0)};
    return std::nullopt;
}

const char* name_of(ibv_qp_state state) {
    constexpr std::array names{"Reset", "Init", "RTR", "RTS", "SQD", "SQE", "Error"};
    return size_t(state) < names.size() ? names.at(state) : "an unknown state";
}

std::string first_name_in(int mask) {
    constexpr std::array names{"STATE",
                               "CUR_STATE",
                               "EN_SQD_ASYNC_NOTIFY",
                               "ACCESS_FLAGS",
                               "PKEY_INDEX",
                               "PORT",
                               "QKEY",
                               "AV",
                               "PATH_MTU",
                               "TIMEOUT",
                               "RETRY_CNT",
                               "RNR_RETRY",
                               "RQ_PSN",
                               "MAX_QP_RD_ATOMIC",
                               "ALT_PATH",
                               "MIN_RNR_TIMER",
                               "SQ_PSN",
                               "MAX_DEST_RD_ATOMIC",
                               "PATH_MIG_STATE",
                               "CAP",
                               "DEST_QPN"};
    const size_t bit = std::countr_zero(unsigned(mask));
    return bit < names.size() ? fmt::format("IBV_QP_{}", names.at(bit)) : fmt::format("mask bit {}", bit);
}

void check_path(const ibv_ah_attr& address, const PortAttributes& port) {
    check_address(address, port);
    if (is_multicast(Lid{address.dlid}))
        throw SetupError{"a connection cannot have a multicast LID", "give the peer's own"};
}

}  // namespace

void check_transition(Service service, ibv_qp_state from, ibv_qp_state to, int mask) {
    const auto move = [&] { return fmt::format("from {} to {}", name_of(from), name_of(to)); };
    const auto rule = rule_for(service, from, to);
    if (!rule)
        throw SetupError{"a QP cannot go " + move(), "take it through Reset, Init, RTR and RTS in turn"};
    if (const int missing = rule->required & ~mask; missing != 0)
        throw SetupError{fmt::format("this QP needs {} to go {}", first_name_in(missing), move()), "add it"};
    if (const int extra = mask & ~(rule->required | rule->optional | IBV_QP_STATE); extra != 0)
        throw SetupError{fmt::format("this QP cannot take {} on going {}", first_name_in(extra), move()),
                         "leave it out"};
}

void check_limit(std::string_view name, uint64_t value, uint64_t limit) {
    if (value > limit)
        throw SetupError{fmt::format("{} is {}", name, value), fmt::format("the limit is {}", limit)};
}

void check_capacities(const ibv_qp_cap& cap, const VerbsLimits& limits) {
    check_limit("max_send_wr", cap.max_send_wr, limits.work_requests);
    check_limit("max_recv_wr", cap.max_recv_wr, limits.work_requests);
    check_limit("max_send_sge", cap.max_send_sge, limits.sges);
    check_limit("max_recv_sge", cap.max_recv_sge, limits.sges);
}

void check_address(const ibv_ah_attr& address, const PortAttributes& port) {
    check_limit("sl", address.sl, 15);
    if (address.is_global != 0)
        return check_limit("sgid_index", address.grh.sgid_index, port.gids.size() - 1);
    if (port.is_roce) throw SetupError{"RoCE has no LIDs", "set is_global, and grh.dgid to the IP address"};
    if (Lid{address.dlid} == Lid::none)
        throw SetupError{"the address has no LID or GID", "set dlid, or is_global"};
}

void check_values(const ibv_qp_attr& attributes, int mask, const PortAttributes& port) {
    const auto check = [mask](int bit, std::string_view name, uint64_t value, uint64_t limit) {
        if ((mask & bit) != 0) check_limit(name, value, limit);
    };
    const size_t last_pkey = std::max<size_t>(port.pkeys.size(), 1) - 1;
    check(IBV_QP_PKEY_INDEX, "pkey_index", attributes.pkey_index, last_pkey);
    check(IBV_QP_ALT_PATH, "alt_pkey_index", attributes.alt_pkey_index, last_pkey);
    check(IBV_QP_DEST_QPN, "dest_qp_num", attributes.dest_qp_num, raw(Qpn::multicast) - 1);
    check(IBV_QP_TIMEOUT, "timeout", attributes.timeout, 31);
    check(IBV_QP_RETRY_CNT, "retry_cnt", attributes.retry_cnt, 7);
    check(IBV_QP_RNR_RETRY, "rnr_retry", attributes.rnr_retry, 7);
    check(IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", attributes.min_rnr_timer, 31);
    check(IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", attributes.max_rd_atomic, max_rd_atomic);
    check(IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", attributes.max_dest_rd_atomic, max_rd_atomic);
    check(IBV_QP_PATH_MIG_STATE, "path_mig_state", attributes.path_mig_state, IBV_MIG_REARM);
    if ((mask & IBV_QP_PATH_MTU) != 0 &&
        (attributes.path_mtu < IBV_MTU_256 || attributes.path_mtu > port.max_mtu))
        throw SetupError{fmt::format("path_mtu is {}", int(attributes.path_mtu)),
                         fmt::format("use IBV_MTU_256 to IBV_MTU_{}", mtu_bytes(port.max_mtu))};
    if ((mask & IBV_QP_AV) != 0) check_path(attributes.ah_attr, port);
    if ((mask & IBV_QP_ALT_PATH) != 0) check_path(attributes.alt_ah_attr, port);
}

void merge(ibv_qp_attr& into, const ibv_qp_attr& from, int mask) {
    using A = ibv_qp_attr;
    const auto copy = [&](int bit, auto... fields) {
        if ((mask & bit) != 0) ((into.*fields = from.*fields), ...);
    };
    copy(IBV_QP_EN_SQD_ASYNC_NOTIFY, &A::en_sqd_async_notify);
    copy(IBV_QP_ACCESS_FLAGS, &A::qp_access_flags);
    copy(IBV_QP_PKEY_INDEX, &A::pkey_index);
    copy(IBV_QP_QKEY, &A::qkey);
    copy(IBV_QP_AV, &A::ah_attr);
    copy(IBV_QP_PATH_MTU, &A::path_mtu);
    copy(IBV_QP_TIMEOUT, &A::timeout);
    copy(IBV_QP_RETRY_CNT, &A::retry_cnt);
    copy(IBV_QP_RNR_RETRY, &A::rnr_retry);
    copy(IBV_QP_RQ_PSN, &A::rq_psn);
    copy(IBV_QP_SQ_PSN, &A::sq_psn);
    copy(IBV_QP_MAX_QP_RD_ATOMIC, &A::max_rd_atomic);
    copy(IBV_QP_MAX_DEST_RD_ATOMIC, &A::max_dest_rd_atomic);
    copy(IBV_QP_MIN_RNR_TIMER, &A::min_rnr_timer);
    copy(IBV_QP_ALT_PATH, &A::alt_ah_attr, &A::alt_pkey_index, &A::alt_port_num, &A::alt_timeout);
    copy(IBV_QP_PATH_MIG_STATE, &A::path_mig_state);
    copy(IBV_QP_DEST_QPN, &A::dest_qp_num);
}

Route::Route(const PortAttributes& port, const ibv_ah_attr& address, Pkey pkey, Qpn remote) : remote{remote} {
    HeaderTemplate::Fields fields{
        .slid = Lid(raw(port.lid) | (address.src_path_bits & ((1U << port.lmc) - 1))),
        .dlid = Lid{address.dlid},
        .sl = address.sl,
        .pkey = pkey,
        .dest_qp = remote};
    if (address.is_global != 0) {
        const ibv_global_route& grh = address.grh;
        fields.global = {port.gids[std::min<size_t>(grh.sgid_index, port.gids.size() - 1)],
                         load<Gid>(&grh.dgid), grh.flow_label, grh.traffic_class, grh.hop_limit};
    }
    headers = HeaderTemplate{fields};
    if (fields.global ? port.owns(fields.global->dgid) : port.owns(fields.dlid)) side = Side::local;
}

}  // namespace ipath
