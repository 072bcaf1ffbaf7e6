#pragma once

#include <string_view>

#include "ipath/ipath_pmd/link/boxes.hpp"
#include "ipath/ipath_pmd/port/verbs.hpp"

// The rules of Modify QP, IBA 11.2.4.2. What breaks them is a SetupError.
namespace ipath {

inline constexpr uint8_t max_rd_atomic = 16;

// Whether the move exists, and `mask` has the attributes that it requires and none that it forbids.
void check_transition(Service service, ibv_qp_state from, ibv_qp_state to, int mask);
void check_values(const ibv_qp_attr& attributes, int mask, const PortAttributes& port);
void check_address(const ibv_ah_attr& address, const PortAttributes& port);
void check_limit(std::string_view name, uint64_t value, uint64_t limit);
void check_capacities(const ibv_qp_cap& cap, const VerbsLimits& limits);

// Copies the attributes in `mask`, but for the state.
void merge(ibv_qp_attr& into, const ibv_qp_attr& from, int mask);

// How packets reach one QP.
struct Route {
    Route() = default;
    Route(const PortAttributes& port, const ibv_ah_attr& address, Pkey pkey, Qpn remote);

    HeaderTemplate headers;
    Qpn remote{};
    Side side = Side::remote;
};

}  // namespace ipath
