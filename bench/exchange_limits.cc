#include <algorithm>
#include <zmq.hpp>
#include <zmq_addon.hpp>

#include "bench/exchange.h"
#include "common/core/limits.h"
#include "common/core/thread_pool.h"
#include "common/net/address.h"
#include "pserver/store/optimizer.h"
#include "pserver/table/table.h"

namespace oarlock::bench {

double bare_table_seconds(size_t rows, size_t dim, size_t threads) {
  constexpr size_t kChunk = 2048;
  constexpr size_t kAhead = 32;
  ThreadPool pool(threads);
  Buffer<float> table;
  table.assign(rows * 2 * dim, 0);
  Buffer<float> gradient;
  gradient.assign(kIdsInBatch * dim, 0.1F);
  Buffer<float> pulled(kIdsInBatch * dim);
  Buffer<float*> places(kIdsInBatch);
  const Update update = table_update({.type = OptimizerType::kAdagrad}, 0, 1);
  std::vector<std::vector<Id>> batches = uniform_batches(rows);
  // Two threads must not meet on a row.
  for (std::vector<Id>& batch : batches) {
    std::ranges::sort(batch, {}, key_of);
    batch.erase(std::unique(batch.begin(), batch.end()), batch.end());
  }
  size_t round = 0;
  return seconds_each([&] {
    const std::vector<Id>& ids = batches[round++ % batches.size()];
    const size_t chunks = divide_up(ids.size(), kChunk);
    pool.run(chunks, [&](size_t chunk) {
      for (size_t i = chunk * kChunk; i < std::min(ids.size(), (chunk + 1) * kChunk); ++i) {
        if (i + kAhead < ids.size()) __builtin_prefetch(&table[ids[i + kAhead] * 2 * dim]);
        places[i] = &table[ids[i] * 2 * dim];
        copy_row(places[i], dim, &pulled[i * dim]);
      }
    });
    pool.run(chunks, [&](size_t chunk) {
      const size_t first = chunk * kChunk;
      update_rows(update, &gradient[first * dim],
                  {&places[first], std::min(kChunk, ids.size() - first)}, dim);
    });
  });
}

double echo_seconds(size_t bytes) {
  const auto receive = [](zmq::socket_t& socket) {
    std::vector<zmq::message_t> parts;
    if (!zmq::recv_multipart(socket, std::back_inserter(parts))) throw Error("no echo");
    return parts;
  };
  const ServerProcess server([&](const auto& tell) {
    zmq::context_t context;
    zmq::socket_t socket(context, zmq::socket_type::router);
    socket.bind(Address().endpoint());
    tell(Address::parse(socket.get(zmq::sockopt::last_endpoint)).port);
    while (zmq::send_multipart(socket, receive(socket))) continue;
  });
  std::vector<std::byte> data(bytes, std::byte{1});
  zmq::context_t context;
  zmq::socket_t socket(context, zmq::socket_type::dealer);
  socket.set(zmq::sockopt::linger, 0);
  socket.set(zmq::sockopt::rcvtimeo, 30'000);
  socket.connect(Address{.port = server.port()}.endpoint());
  return seconds_each([&] {
    // In frames whose memory malloc reuses, and without a copy.
    std::vector<zmq::message_t> parts;
    for (size_t done = 0; done < bytes; done += limits::kFrameBytes) {
      parts.emplace_back(&data[done], std::min(limits::kFrameBytes, bytes - done), nullptr);
    }
    zmq::send_multipart(socket, parts);
    receive(socket);
  });
}

}  // namespace oarlock::bench
