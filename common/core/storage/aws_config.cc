#include "common/core/storage/aws_config.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <nlohmann/json.hpp>
#include <sstream>

#include "common/core/limits.h"
#include "common/core/storage/xml.h"
#include "common/core/text.h"

namespace oarlock::aws {
namespace {

constexpr time_t kRenewalSeconds = 300;  // Before credentials expire.
constexpr int kMostSourceProfiles = 8;

std::string_view trimmed(std::string_view text) {
  const size_t first = std::min(text.find_first_not_of(" \t\r\n"), text.size());
  return text.substr(first, text.find_last_not_of(" \t\r\n") + 1 - first);
}

// A Kubernetes Secret made from a file often ends in a newline.
std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(trimmed(value != nullptr ? value : ""));
}

std::string value_in(const std::map<std::string, std::string>& profile, const char* key) {
  return profile.contains(key) ? profile.at(key) : "";
}

std::string aws_variables() {
  std::string all = variable("HOME");
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with("AWS_")) all.append(1, '\n').append(*entry);
  }
  return all;
}

Path profile_file(const char* name, const char* usual) {
  const std::string given = variable(name);
  if (given.starts_with("~/")) return Path(variable("HOME")) / given.substr(2);
  return given.empty() ? Path(variable("HOME")) / ".aws" / usual : Path(given);
}

// AWS writes times such as 2030-01-02T03:04:05Z, and a program may add an offset. 0 if it is none.
time_t parse_expiry(const std::string& text) {
  tm parts{};
  const char* rest = strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  if (rest == nullptr) return 0;
  tm zone{};
  strptime(rest + std::strspn(rest, ".0123456789"), "%z", &zone);
  return timegm(&parts) - zone.tm_gmtoff;
}

Credentials run_credential_process(const std::string& command, const std::string& origin) {
  // NOLINTNEXTLINE(cert-env33-c): the user's profile asks for it
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(popen(command.c_str(), "re"), pclose);
  const auto json = pipe ? nlohmann::json::parse(pipe.get(), nullptr, false) : nlohmann::json();
  const auto text = [&](const char* name) {
    return json.contains(name) && json[name].is_string() ? json[name].get<std::string>() : "";
  };
  Credentials found{text("AccessKeyId"), text("SecretAccessKey"), text("SessionToken"), origin,
                    parse_expiry(text("Expiration"))};
  if (found.empty() || found.secret.empty())
    throw InputError("the credential_process of {} has given no credentials", origin);
  return found;
}

}  // namespace

std::string domain_of(const std::string& region) {
  return region.starts_with("cn-") ? "amazonaws.com.cn" : "amazonaws.com";
}

std::shared_ptr<Config> Config::current() {
  static std::mutex mutex;
  static auto& latest = *new std::pair<std::string, std::shared_ptr<Config>>();
  const std::lock_guard lock(mutex);
  if (std::string variables = aws_variables(); !latest.second || variables != latest.first)
    latest = {std::move(variables), std::shared_ptr<Config>(new Config())};
  return latest.second;
}

Config::Config() {
  read_profiles();
  profile_ = variable("AWS_PROFILE");
  if (profile_.empty()) profile_ = variable("AWS_DEFAULT_PROFILE");
  if (!profile_.empty() && !profiles_.contains(profile_)) {
    throw InputError("AWS_PROFILE is {}, which neither {} nor {} has", quote(profile_),
                     profile_file("AWS_CONFIG_FILE", "config").string(),
                     profile_file("AWS_SHARED_CREDENTIALS_FILE", "credentials").string());
  }
  if (profile_.empty()) profile_ = "default";
  region_ = setting({"AWS_REGION", "AWS_DEFAULT_REGION"}, "region");
  if (region_.empty()) region_ = "us-east-1";
  s3_endpoint_ = endpoint_of("AWS_ENDPOINT_URL_S3");
  sts_endpoint_ = endpoint_of("AWS_ENDPOINT_URL_STS");
  if (sts_endpoint_.empty())
    sts_endpoint_ = fmt::format("https://sts.{}.{}", region_, domain_of(region_));
  certificates_ = setting({"AWS_CA_BUNDLE"}, "ca_bundle");
}

void Config::read_profiles() {
  profiles_.clear();
  std::map<std::string, Profile> services;
  for (const Path& file : {profile_file("AWS_CONFIG_FILE", "config"),
                           profile_file("AWS_SHARED_CREDENTIALS_FILE", "credentials")}) {
    if (is_url(file) || !local_storage().head(file, 0)) continue;
    std::istringstream lines(read_file(file, limits::kJobFileBytes));
    Profile* section = nullptr;
    std::string parent;  // A key without a value, below which indented keys lie.
    for (std::string whole; std::getline(lines, whole);) {
      std::string_view line = trimmed(whole);
      if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);
      const size_t equals = line.find('=');
      if (line.starts_with('[')) {
        std::string_view name = trimmed(line.substr(1, line.find(']') - 1));
        const bool is_services = name.starts_with("services ");
        if (is_services || name.starts_with("profile "))
          name = trimmed(name.substr(name.find(' ')));
        section = &(is_services ? services : profiles_)[std::string(name)];
        parent.clear();
      } else if (section != nullptr && equals != line.npos && line[0] != '#' && line[0] != ';') {
        const std::string key(trimmed(line.substr(0, equals)));
        const std::string_view value = trimmed(line.substr(equals + 1));
        if (whole[0] != ' ' && whole[0] != '\t') parent = value.empty() ? key + '.' : "";
        (*section)[parent + key] = value;
      }
    }
  }
  for (auto& [name, profile] : profiles_) {
    const Profile& own = services[value_in(profile, "services")];
    profile.insert(own.begin(), own.end());
  }
}

std::string Config::setting(std::initializer_list<const char*> variables, const char* key) const {
  for (const char* name : variables) {
    if (std::string value = variable(name); !value.empty()) return value;
  }
  return profiles_.contains(profile_) ? value_in(profiles_.at(profile_), key) : "";
}

std::string Config::endpoint_of(const char* variable) const {
  const bool is_s3 = std::string_view(variable).ends_with("S3");
  std::string url =
      setting({variable, "AWS_ENDPOINT_URL"}, is_s3 ? "s3.endpoint_url" : "sts.endpoint_url");
  if (url.empty()) url = setting({}, "endpoint_url");
  while (url.ends_with('/')) url.pop_back();
  const bool has_scheme = url.starts_with("http://") || url.starts_with("https://");
  if (!url.empty() && (!has_scheme || url.find_first_of("/?#@ ", url.find("//") + 2) != url.npos)) {
    throw InputError(
        "AWS_ENDPOINT_URL, or a profile's endpoint_url, must be http:// or https:// and a host, "
        "perhaps with a port, and nothing else");
  }
  return url;
}

Credentials Config::credentials() {
  // Another thread may be waiting for a token service that is down.
  const Millis deadline = steady_now() + StorageWait::patience().value_or(std::chrono::hours(1));
  std::unique_lock lock(mutex_, std::defer_lock);
  while (!lock.try_lock_until(std::chrono::system_clock::now() + Millis(100))) {
    StorageWait::poll();
    if (steady_now() > deadline) throw StoreUnreachable("cannot get credentials from AWS's STS");
  }
  if (credentials_ && (credentials_->expires == 0 || time(nullptr) < renew_at_))
    return *credentials_;
  const auto renew = [this] { credentials_ = find_credentials(); };
  // The old ones serve for as long as they last.
  credentials_&& time(nullptr) < credentials_->expires ? void(try_briefly(renew)) : renew();
  const time_t now = time(nullptr);
  renew_at_ = std::max(credentials_->expires - kRenewalSeconds, (now + credentials_->expires) / 2);
  return *credentials_;
}

void Config::forget_credentials() {
  const std::lock_guard lock(mutex_);
  read_profiles();
  credentials_.reset();
}

Credentials Config::find_credentials() {
  Credentials given{variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY"),
                    variable("AWS_SESSION_TOKEN"), "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"};
  if (given.id.empty() != given.secret.empty())
    throw InputError("only one of {} is set", given.source);
  if (!given.empty()) return given;
  if (const std::string file = variable("AWS_WEB_IDENTITY_TOKEN_FILE"); !file.empty()) {
    if (variable("AWS_ROLE_ARN").empty())
      throw InputError("AWS_WEB_IDENTITY_TOKEN_FILE is set, but AWS_ROLE_ARN is not");
    return assume_role({{"role_arn", variable("AWS_ROLE_ARN")},
                        {"role_session_name", variable("AWS_ROLE_SESSION_NAME")},
                        {"web_identity_token_file", file}},
                       {}, "AWS_WEB_IDENTITY_TOKEN_FILE");
  }
  return profiles_.contains(profile_) ? credentials_of(profile_, 0) : Credentials();
}

Credentials Config::credentials_of(const std::string& name, int depth) {
  const std::string origin = "the AWS profile " + quote(name);
  if (!profiles_.contains(name)) throw InputError("{} does not exist", origin);
  if (depth > kMostSourceProfiles) throw InputError("{} is its own source_profile", origin);
  const Profile& profile = profiles_.at(name);
  Credentials own{value_in(profile, "aws_access_key_id"),
                  value_in(profile, "aws_secret_access_key"),
                  value_in(profile, "aws_session_token"), origin};
  if (own.id.empty() != own.secret.empty())
    throw InputError("{} has only one of aws_access_key_id and aws_secret_access_key", origin);
  if (profile.contains("role_arn") && (depth == 0 || own.empty())) {
    if (profile.contains("web_identity_token_file")) return assume_role(profile, {}, origin);
    if (profile.contains("source_profile") && !profile.contains("mfa_serial"))
      return assume_role(profile, credentials_of(profile.at("source_profile"), depth + 1), origin);
  } else if (!own.empty()) {
    return own;
  } else if (profile.contains("credential_process")) {
    return run_credential_process(profile.at("credential_process"), origin);
  } else if (!profile.contains("sso_role_name")) {
    return {};
  }
  throw InputError(
      "{} signs in in a way that Oarlock lacks; set the variables that `aws configure "
      "export-credentials --format env` prints, or name that command as a credential_process",
      origin);
}

Credentials Config::assume_role(const Profile& role, const Credentials& source,
                                const std::string& origin) const {
  const std::string session = value_in(role, "role_session_name");
  std::string form = fmt::format("Version=2011-06-15&RoleArn={}&RoleSessionName={}",
                                 http::escape(role.at("role_arn")),
                                 session.empty() ? "oarlock" : http::escape(session));
  if (role.contains("external_id")) form += "&ExternalId=" + http::escape(role.at("external_id"));
  if (const std::string file = value_in(role, "web_identity_token_file"); file.empty()) {
    form += "&Action=AssumeRole";
  } else {
    require_local(file, origin);
    form += "&Action=AssumeRoleWithWebIdentity&WebIdentityToken=" +
            http::escape(trimmed(read_file(file, limits::kJobFileBytes)));
  }
  const Call call{.method = "POST",
                  .endpoint = sts_endpoint_,
                  .headers = {{"content-type", "application/x-www-form-urlencoded"}},
                  .body = Content::of(form)};
  http::Exchange exchange;
  exchange.prepare = [&] {
    http::Request request = sign(call, source, region_, "sts", time(nullptr));
    request.certificates = certificates_;
    return request;
  };
  exchange.judge = [](const http::Reply& reply) {
    const std::string code = XmlElement::parse(reply.body).find("Code");
    const bool passes = reply.status >= 500 || reply.status == 429 || code == "Throttling" ||
                        code == "IDPCommunicationError";
    return passes ? std::optional(fmt::format("status {} {}", reply.status, code)) : std::nullopt;
  };
  http::perform({&exchange, 1}, "get credentials from " + sts_endpoint_);
  const XmlElement answer = XmlElement::parse(exchange.reply.body);
  Credentials found{answer.find("AccessKeyId"), answer.find("SecretAccessKey"),
                    answer.find("SessionToken"), origin, parse_expiry(answer.find("Expiration"))};
  // The answer's message may quote the token.
  if (!exchange.reply.is_success() || found.empty()) {
    throw InputError("{} refuses the role {} to {}: status {} {}", sts_endpoint_,
                     role.at("role_arn"), origin, exchange.reply.status, answer.find("Code"));
  }
  return found;
}

}  // namespace oarlock::aws
