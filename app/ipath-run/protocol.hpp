#pragma once

#include <array>
#include <cstdint>

#include <infiniband/umad.h>

// Between the libibumad stand-in and ipath-run, which plays the kernel's part. Each connection to ipath-run's
// socket carries one Request and its Reply. After `open` it then carries MADs both ways: an ib_user_mad whose
// `length` counts itself and the MAD, cut into messages of at most chunk_size.
namespace ipath::run {

// Names the folder that holds the two files below.
inline constexpr const char* folder_variable = "IPATH_RUN_FOLDER";
inline constexpr const char* socket_file = "/umad";
// The port says that it has a subnet manager for as long as somebody has this open.
inline constexpr const char* issm_file = "/issm";

inline constexpr size_t chunk_size = 8192;
inline constexpr size_t max_transfer = size_t{16} << 20;

struct Request {
    enum class Kind : uint8_t { describe, open, add_agent, remove_agent };

    Kind kind;
    uint64_t session;  // The inode of the program's end of the connection that `open` came on.
    uint32_t agent;
    umad_reg_attr registration;
};

struct Reply {
    int32_t result;  // An agent's ID, 0, or a negative errno.
    umad_port_t port;
    __be64 node_guid;
    std::array<uint16_t, 128> pkeys;
};

}  // namespace ipath::run
