#pragma once

#include <string>

#include "ipath/core/bytes.hpp"
#include "ipath/core/file_descriptor.hpp"

namespace ipath::perf {

// The TCP connection on which the two ends agree on a test. Its calls block, and throw a SetupError.
class Rendezvous {
public:
    // `place` is HOST:PORT. To accept, port 0 takes a free one.
    static Rendezvous accept(const std::string& place);
    static Rendezvous connect(const std::string& place);

    void send(Bytes message) const;
    void receive(MutableBytes message) const;
    [[nodiscard]] int fd() const { return socket_.get(); }

private:
    explicit Rendezvous(FileDescriptor socket) : socket_{std::move(socket)} {}
    FileDescriptor socket_;
};

}  // namespace ipath::perf
