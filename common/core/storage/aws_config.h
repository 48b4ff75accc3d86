#pragma once

// What AWS's variables and profiles say. docs/storage.md gives the order in which they count.

#include <map>
#include <mutex>
#include <string>

#include "common/core/storage/aws_signature.h"

namespace oarlock::aws {

// One reading of the environment and of the profiles' files. No message quotes a secret.
// Thread-safe.
class Config {
 public:
  // The process's own. It is read anew when one of the variables has changed, as a Python program
  // may do at any time. Throws InputError if AWS_PROFILE names no profile, or an endpoint is no
  // URL.
  static std::shared_ptr<Config> current();

  const std::string& region() const { return region_; }
  // "https://host:port", or empty for AWS's own.
  const std::string& s3_endpoint() const { return s3_endpoint_; }
  const std::string& certificates() const { return certificates_; }

  // Empty if there are none. Those that expire are renewed in good time.
  Credentials credentials();
  // The next call of `credentials` reads the files, or asks for a role, again.
  void forget_credentials();

 private:
  using Profile = std::map<std::string, std::string>;

  Config();
  void read_profiles();
  std::string setting(std::initializer_list<const char*> variables, const char* key) const;
  std::string endpoint_of(const char* variable) const;
  Credentials find_credentials();
  Credentials credentials_of(const std::string& name, int depth);
  Credentials assume_role(const Profile& role, const Credentials& source,
                          const std::string& origin) const;

  std::string profile_;
  std::map<std::string, Profile> profiles_;
  std::string region_;
  std::string s3_endpoint_;
  std::string sts_endpoint_;
  std::string certificates_;
  std::timed_mutex mutex_;  // Guards `profiles_` and `credentials_`.
  std::optional<Credentials> credentials_;
  time_t renew_at_ = 0;
};

// "amazonaws.com", or its like in China.
std::string domain_of(const std::string& region);

}  // namespace oarlock::aws
