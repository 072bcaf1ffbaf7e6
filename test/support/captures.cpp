#include "support/captures.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include <pcap/pcap.h>

namespace ipath::test {
namespace {

std::string environment(const char* name, const char* otherwise) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : otherwise;
}

std::filesystem::path captures_folder() { return environment("IPATH_SHARED", DEFAULT_SHARED) + "/captures"; }

void report_absence() {
    const std::string reason = "no captures in " + captures_folder().string();
    if (environment("CI", "") == "true") FAIL() << reason;
    GTEST_SKIP() << reason;
}

// An ERF record is a 16-byte header, the frame and padding.
void strip_erf(CapturedFrame& frame) {
    constexpr size_t header_size = 16;
    const size_t wire_size = frame.bytes.at(14) << 8 | frame.bytes.at(15);
    if (frame.bytes.size() < header_size + wire_size) throw std::runtime_error{"a truncated ERF record"};
    frame.side = frame.bytes[9] & 3;
    frame.bytes.erase(frame.bytes.begin(), frame.bytes.begin() + header_size);
    frame.bytes.resize(wire_size);
}

}  // namespace

std::string capture_path(const std::string& name) { return captures_folder() / name; }

std::vector<CapturedFrame> read_capture(const std::string& name) {
    std::array<char, PCAP_ERRBUF_SIZE> error{};
    const std::unique_ptr<pcap_t, decltype(&pcap_close)> file{
        pcap_open_offline(capture_path(name).c_str(), error.data()), pcap_close};
    if (!file) throw std::runtime_error{error.data()};

    std::vector<CapturedFrame> frames;
    pcap_pkthdr* header = nullptr;
    const u_char* data = nullptr;
    int status = 0;
    while ((status = pcap_next_ex(file.get(), &header, &data)) == 1) {
        const auto time =
            std::chrono::seconds{header->ts.tv_sec} + std::chrono::microseconds{header->ts.tv_usec};
        frames.push_back({.bytes = {data, data + header->caplen}, .time = time});
        if (pcap_datalink(file.get()) == DLT_ERF) strip_erf(frames.back());
    }
    if (status != PCAP_ERROR_BREAK) throw std::runtime_error{name + ": " + pcap_geterr(file.get())};
    return frames;
}

std::vector<std::string> captures_in(const std::string& folder) {
    std::vector<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator{captures_folder() / folder})
        if (entry.path().extension() == ".pcap") names.push_back(folder / entry.path().filename());
    std::ranges::sort(names);
    return names;
}

bool have_captures() {
    const bool present = std::filesystem::is_directory(captures_folder());
    if (!present) report_absence();
    return present;
}

}  // namespace ipath::test
