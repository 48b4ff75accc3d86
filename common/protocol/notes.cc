#include "common/protocol/notes.h"

#include <utility>

namespace oarlock {
namespace {

Array<char> array_of(std::string_view text) { return Array(std::vector(text.begin(), text.end())); }

}  // namespace

void NoteBoard::post(const std::string& name, std::string_view text) {
  const std::lock_guard lock(mutex_);
  set(name, array_of(text));
}

std::optional<std::string> NoteBoard::read(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto found = texts_.find(name);
  if (found == texts_.end()) return std::nullopt;
  return std::string(found->second.begin(), found->second.end());
}

void NoteBoard::set(const std::string& name, Array<char> text) {
  texts_[name] = std::move(text);
  for (const auto& [incarnation, waiter] : waiters_[name]) reply(waiter, &name);
  waiters_.erase(name);
}

// `name` is the note to send along, or null.
void NoteBoard::reply(const Waiter& waiter, const std::string* name) {
  const bool found = name != nullptr && texts_.contains(*name);
  replies_.push_back(
      {.to = waiter.sender.node,
       .message = NoteReply{waiter.number, found, found ? texts_[*name] : Array<char>()},
       .incarnation = waiter.sender.incarnation});
}

void NoteBoard::handle(const Identity& sender, const NoteRequest& request) {
  using enum NoteRequest::Kind;
  const std::lock_guard lock(mutex_);
  uint64_t& latest = latest_[sender.incarnation];
  if (request.number < latest) return;
  const bool is_new = std::exchange(latest, request.number) < request.number;
  const Waiter waiter{sender, request.number};
  if (request.kind == kPost && is_new) set(request.name, request.text);
  if (request.kind == kRemove && is_new) texts_.erase(request.name);
  if (request.kind == kAwait && !texts_.contains(request.name)) {
    waiters_[request.name][sender.incarnation] = waiter;
  } else {
    reply(waiter, request.kind == kRead || request.kind == kAwait ? &request.name : nullptr);
  }
}

Outbox NoteBoard::take_replies() {
  const std::lock_guard lock(mutex_);
  return std::exchange(replies_, {});
}

void NoteRequester::begin(NoteRequest::Kind kind, std::string name, std::string_view text) {
  request_ = {request_.number + 1, kind, std::move(name), array_of(text)};
}

bool NoteRequester::handle(const Message& message, std::optional<std::string>& found) const {
  const auto* reply = std::get_if<NoteReply>(&message);
  if (reply == nullptr || reply->number != request_.number) return false;
  if (reply->found) found.emplace(reply->text.begin(), reply->text.end());
  return true;
}

}  // namespace oarlock
