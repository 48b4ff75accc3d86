#include "common/core/storage/s3_storage.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <sstream>
#include <utility>

#include "common/core/buffer.h"
#include "common/core/limits.h"
#include "common/core/process.h"
#include "common/core/storage/s3_client.h"
#include "common/core/text.h"

namespace oarlock {
namespace {

using s3::Object;
using s3::Request;

constexpr size_t kPartBytes = size_t{1} << 24;
constexpr size_t kCopiedPartBytes = size_t{1} << 27;
constexpr size_t kMostParts = 10'000;
constexpr size_t kPageEntries = 1000;
constexpr std::string_view kTicketSuffix = ".oarlock-upload";
// Each write has a random mark here. If its answer is lost, the mark tells whether it took effect.
constexpr const char* kMarkHeader = "x-amz-meta-oarlock-write";

uint64_t number_of(const std::string& text) { return std::strtoull(text.c_str(), nullptr, 10); }

// Stores differ in whether a listing's ETags have their quotes.
std::string version_of_etag(const std::string& etag) {
  return etag.starts_with('"') ? etag : '"' + etag + '"';
}

std::string range_header(const Range& range) {
  return fmt::format("bytes={}-{}", range.first, range.end - 1);
}

std::vector<Range> parts_of(const Range& whole, size_t least) {
  const size_t size = std::max(least, divide_up(whole.size(), kMostParts));
  std::vector<Range> parts;
  for (size_t first = whole.first; first < whole.end; first += size)
    parts.push_back({first, std::min(whole.end, first + size)});
  return parts;
}

// A key of a listing. XML cannot hold every one, so we ask for them escaped.
std::string key_in(const XmlElement& page, std::string text) {
  if (page.find("EncodingType") != "url") return text;
  std::ranges::replace(text, '+', ' ');
  return unescape_percents(text);
}

// The object's version, if it is that of the write with this mark.
std::optional<std::string> written_with(const Object& object, const std::string& mark) {
  const http::Reply reply =
      s3::send({.method = "HEAD", .object = object, .answers = {404}}, "write " + object.url());
  if (reply.header(kMarkHeader) != mark) return std::nullopt;
  return version_of_etag(reply.header("etag"));
}

// Sends the request that makes an object appear. Returns its version, or nothing if the object was
// not as expected.
std::optional<std::string> write_if(Request request, const std::optional<std::string>& expected,
                                    const std::string& mark) {
  const bool ends_upload = request.query.contains("uploadId");
  if (expected) {
    const bool absent = *expected == PutOptions::kAbsent;
    request.headers[absent ? "if-none-match" : "if-match"] = absent ? "*" : *expected;
    request.answers = {404, 412, 501};
  }
  if (ends_upload) request.answers.insert(404);
  const std::string url = request.object.url();
  const http::Reply reply = s3::send(request, "write " + url);
  if (reply.is_success()) {
    return version_of_etag(ends_upload ? XmlElement::parse(reply.body).find("ETag")
                                       : reply.header("etag"));
  }
  if (reply.status == 501)
    throw InputError("cannot write {}: the store has no conditional writes", url);
  if (std::optional<std::string> ours = written_with(request.object, mark)) return ours;
  if (ends_upload && reply.status == 404)
    throw Error("cannot write {}: another process has removed its upload", url);
  return std::nullopt;
}

// A multipart upload.
struct Upload {
  // Stores every part. `describe` says where one's bytes come from.
  static Upload of_parts(const Object& object, std::span<const Range> parts,
                         const std::function<void(const Range&, Request&)>& describe) {
    const std::string subject = "write " + object.url();
    Upload upload{object, fmt::format("{:016x}", random_id())};
    const Request start{"POST", object, {{"uploads", ""}}, {{kMarkHeader, upload.mark}}};
    upload.id = XmlElement::parse(s3::send(start, subject).body).find("UploadId");
    std::vector<Request> requests;
    for (const Range& part : parts) {
      const std::string number = std::to_string(requests.size() + 1);
      requests.push_back({"PUT", object, {{"partNumber", number}, {"uploadId", upload.id}}});
      describe(part, requests.back());
    }
    upload.aborting_on_failure([&] {
      for (size_t number = 1; const http::Reply& reply : s3::send_all(requests, subject)) {
        const std::string copied = XmlElement::parse(reply.body).find("ETag");
        upload.parts += fmt::format("<Part><PartNumber>{}</PartNumber><ETag>{}</ETag></Part>",
                                    number++, copied.empty() ? reply.header("etag") : copied);
      }
    });
    return upload;
  }

  static Upload of_ticket(const std::string& text) {
    std::istringstream lines(text);
    Upload upload;
    for (std::string* field : upload.fields()) {
      std::getline(lines, *field);
      *field = unescape_percents(*field);
    }
    return upload;
  }

  std::string ticket() {
    std::string text;
    for (const std::string* field : fields()) text += http::escape(*field, "/<>\"") + '\n';
    return text;
  }

  std::optional<std::string> complete(const std::optional<std::string>& expected) const {
    const std::string body = "<CompleteMultipartUpload>" + parts + "</CompleteMultipartUpload>";
    std::optional<std::string> version;
    aborting_on_failure([&] {
      version =
          write_if({"POST", object, {{"uploadId", id}}, {}, Content::of(body)}, expected, mark);
    });
    if (!version) abort();
    return version;
  }

  void abort() const {
    s3::send({.method = "DELETE", .object = object, .query = {{"uploadId", id}}, .answers = {404}},
             "abandon an upload to " + object.url());
  }

  void aborting_on_failure(const std::function<void()>& work) const {
    try {
      work();
    } catch (...) {
      try_briefly([this] { abort(); });
      throw;
    }
  }

  std::array<std::string*, 5> fields() { return {&object.bucket, &object.key, &mark, &id, &parts}; }

  Object object;
  std::string mark;
  std::string id;
  std::string parts;  // Their XML elements.
};

void abort_uploads(const Object& prefix, bool exactly) {
  Request request{"GET", {prefix.bucket}, {{"uploads", ""}, {"prefix", prefix.key}}};
  while (true) {
    const XmlElement page =
        XmlElement::parse(s3::send(request, "list the uploads to " + prefix.url()).body);
    for (const XmlElement& each : page.children) {
      const std::string key = each.find("Key");
      if (each.name == "Upload" && (exactly ? key == prefix.key : key.starts_with(prefix.key)))
        Upload{{prefix.bucket, key}, "", each.find("UploadId")}.abort();
    }
    if (page.find("IsTruncated") != "true") return;
    request.query["key-marker"] = page.find("NextKeyMarker");
    request.query["upload-id-marker"] = page.find("NextUploadIdMarker");
  }
}

void delete_object(const Object& object) {
  s3::send({.method = "DELETE", .object = object, .answers = {404}}, "remove " + object.url());
}

void copy_object(const Object& from, uint64_t bytes, const Object& to) {
  const std::string source = http::escape(fmt::format("/{}/{}", from.bucket, from.key), "/");
  if (bytes <= kCopiedPartBytes)
    return void(s3::send({"PUT", to, {}, {{"x-amz-copy-source", source}}}, "write " + to.url()));
  Upload::of_parts(to, parts_of({0, bytes}, kCopiedPartBytes),
                   [&](const Range& part, Request& copy) {
                     copy.headers = {{"x-amz-copy-source", source},
                                     {"x-amz-copy-source-range", range_header(part)}};
                   })
      .complete({});
}

}  // namespace

// The answer to a HEAD could not tell a missing bucket from a missing key, nor say why it refuses.
std::optional<Storage::Head> S3Storage::head(const Path& file, size_t most) {
  const Object object = Object::of(file);
  if (object.key.empty()) return std::nullopt;
  const std::string subject = "read " + object.url();
  const Range wanted{0, std::clamp<size_t>(most, 1, INT64_MAX)};
  http::Reply reply = s3::send(
      {.object = object, .headers = {{"range", range_header(wanted)}}, .answers = {404, 416}},
      subject);
  // An empty object has no first byte.
  if (reply.status == 416) reply = s3::send({.object = object, .answers = {404}}, subject);
  // Some stores answer for a folder as for a file, but without an ETag.
  if (reply.status == 404 || reply.header("etag").empty() ||
      reply.header("content-type") == "httpd/unix-directory") {
    return std::nullopt;
  }
  const std::string range = reply.header("content-range");
  Head head{{range.empty() ? reply.body.size() : number_of(range.substr(range.find('/') + 1)),
             version_of_etag(reply.header("etag"))},
            std::move(reply.body)};
  head.text.resize(std::min(head.text.size(), most));
  const std::optional<int64_t> now = http::parse_date(reply.header("date"));
  const std::optional<int64_t> written = http::parse_date(reply.header("last-modified"));
  if (now && written) head.info.age = std::chrono::seconds(*now - *written);
  return head;
}

void S3Storage::read(const Path& file, const std::string& version, std::span<const Range> ranges,
                     const Sink& sink) {
  const Object object = Object::of(file);
  const auto changed = [&] {
    return InputError("{} changed while it was read; run the command again once it is written",
                      object.url());
  };
  std::vector<Request> requests;
  std::vector<Range> parts;
  for (const Range& range : ranges) {
    const size_t size = std::clamp<size_t>(range.size() / 4, kPartBytes / 16, kPartBytes);
    std::ranges::copy(parts_of(range, size), std::back_inserter(parts));
  }
  std::vector<size_t> received(parts.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto take = [&, i](uint64_t offset, std::span<const char> bytes) {
      if ((received[i] = offset + bytes.size()) > parts[i].size())
        throw Error("cannot read {}: the store sends more than was asked for", object.url());
      sink(parts[i].first + offset, bytes);
    };
    requests.push_back({.object = object,
                        .headers = {{"if-match", version}, {"range", range_header(parts[i])}},
                        .sink = take,
                        .answers = {404, 412, 416}});
  }
  for (size_t i = 0; const http::Reply& reply : s3::send_all(requests, "read " + object.url())) {
    if (reply.status == 404) throw InputError("{} was removed while it was read", object.url());
    if (!reply.is_success() || version_of_etag(reply.header("etag")) != version ||
        received[i] != parts[i].size()) {
      throw changed();
    }
    ++i;
  }
}

std::vector<FolderEntry> S3Storage::list(const Path& folder, Depth depth, size_t enough) {
  const Object object = Object::of(folder);
  const std::string prefix = object.key.empty() ? "" : object.key + '/';
  Request request{
      "GET", {object.bucket}, {{"list-type", "2"}, {"prefix", prefix}, {"encoding-type", "url"}}};
  if (enough < kPageEntries) request.query["max-keys"] = std::to_string(enough + 1);
  if (depth == Depth::kChildren) request.query["delimiter"] = "/";
  std::vector<FolderEntry> entries;
  while (true) {
    const XmlElement page = XmlElement::parse(s3::send(request, "list " + object.url()).body);
    if (page.name != "ListBucketResult")
      throw InputError("cannot list {}: what answers is not an S3 store", object.url());
    for (const XmlElement& each : page.children) {
      const bool is_folder = each.name == "CommonPrefixes";
      if (!is_folder && each.name != "Contents") continue;
      const std::string key = key_in(page, each.find(is_folder ? "Prefix" : "Key"));
      // Consoles show an empty folder by an object whose key ends in a slash.
      if (!key.starts_with(prefix) || (!is_folder && key.ends_with('/'))) continue;
      FolderEntry entry{key.substr(prefix.size(), key.size() - prefix.size() - (is_folder ? 1 : 0)),
                        is_folder};
      if (entry.name.empty() || Object::of(folder / entry.name).key != prefix + entry.name) {
        throw InputError("the key {} in {} is no path: a part of it is empty, \".\" or \"..\"",
                         quote(key), object.url());
      }
      if (!is_folder)
        entry.info = {number_of(each.find("Size")), version_of_etag(each.find("ETag"))};
      entries.push_back(std::move(entry));
    }
    const std::string next = page.find("NextContinuationToken");
    if (page.find("IsTruncated") != "true" || entries.size() >= enough) return entries;
    if (next.empty() || std::exchange(request.query["continuation-token"], next) == next)
      throw Error("cannot list {}: the store does not say where the next page is", object.url());
  }
}

std::optional<std::string> S3Storage::put(const Path& file, const Content& content,
                                          const PutOptions& options) {
  const Object object = Object::of(file);
  if (object.key.empty()) throw InputError("cannot write {}: it is a bucket", object.url());
  const bool is_staged = !options.destination.empty() && content.bytes > 0;
  if (content.bytes <= kPartBytes && !is_staged) {
    const std::string mark = fmt::format("{:016x}", random_id());
    return write_if({"PUT", object, {}, {{kMarkHeader, mark}}, content}, options.expected, mark);
  }
  Upload upload = Upload::of_parts(
      is_staged ? Object::of(options.destination) : object,
      parts_of({0, content.bytes}, kPartBytes), [&](const Range& part, Request& request) {
        request.body = {part.size(), [&, part](uint64_t offset, std::span<char> out) {
                          content.read(part.first + offset, out);
                        }};
      });
  std::optional<std::string> version;
  if (is_staged) {
    upload.aborting_on_failure(
        [&] { version = put(Path(file) += kTicketSuffix, Content::of(upload.ticket()), {}); });
    return version;
  }
  version = upload.complete(options.expected);
  // A writer that was killed may have left its upload of this file.
  if (version) try_briefly([&] { abort_uploads(object, true); });
  return version;
}

void S3Storage::move(const Path& from, const Path& to) {
  Object source = Object::of(from);
  const Object target = Object::of(to);
  const Path ticket = Path(from) += kTicketSuffix;
  if (const std::optional<Head> staged = head(ticket, limits::kHeaderBytes)) {
    const Upload upload = Upload::of_ticket(staged->text);
    if (!upload.complete(PutOptions::kAbsent))
      throw Error("cannot write {}: another process has", upload.object.url());
    delete_object(Object::of(ticket));
    source = upload.object;
    if (source.url() == target.url()) return;
  }
  const std::optional<Head> found = head(source.url(), 0);
  if (!found) throw Error("cannot move {}: there is no such file", source.url());
  copy_object(source, found->info.bytes, target);
  delete_object(source);
}

void S3Storage::remove(const Path& file) {
  const std::optional<Head> staged =
      file.native().ends_with(kTicketSuffix) ? head(file, limits::kHeaderBytes) : std::nullopt;
  if (staged) Upload::of_ticket(staged->text).abort();
  const Object object = Object::of(file);
  if (!object.key.empty()) delete_object(object);  // That would be the bucket.
}

void S3Storage::abandon_uploads(const Path& prefix) {
  Object object = Object::of(prefix);
  if (prefix.native().ends_with('/')) object.key += '/';
  abort_uploads(object, false);
}

bool S3Storage::is_public(const Path& file) {
  const Object object = Object::of(file);
  return s3::send({.object = object, .answers = {400, 401, 403, 404}, .anonymous = true},
                  "read " + object.url())
      .is_success();
}

}  // namespace oarlock
