#pragma once

#include <utility>

#include "ipath/ipath_pmd/wire/types.hpp"

#include "mock_verbs/mock_adapter.hpp"

// What the mock's two halves share.
namespace ipath::test {

MockAdapter& adapter();
void expect(bool holds, const char* violation);
Gid gid_of(int port, int index);

struct MockAh : ibv_ah {
    ibv_ah_attr attributes;
};

struct MockChannel : ibv_comp_channel {
    int writer;
};

struct MockCq : ibv_cq_ex {
    std::deque<ibv_wc> entries;
    ibv_wc current;
    bool armed;
    bool polling;
};

struct MockQp : ibv_qp_ex {
    struct Send {
        ibv_send_wr request;
        std::vector<ibv_sge> pieces;
        std::vector<uint8_t> inline_data;
    };
    struct Receive {
        uint64_t id;
        std::vector<ibv_sge> pieces;
    };

    ibv_qp_cap limits;
    ibv_qp_attr attributes;
    std::set<Gid> groups;
    std::deque<Send> sends;
    std::vector<Send> building;
    std::deque<Receive> receives;
};

void install_data_path(ibv_context_ops& calls);
void install_extended_calls(MockQp& qp);
void install_extended_calls(MockCq& cq);
void run_sends(MockQp& qp);

}  // namespace ipath::test
