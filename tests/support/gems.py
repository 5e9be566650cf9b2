"""Gems for a project's vendor/cache, as the tests reach no gem server."""

import os
import subprocess
import tempfile

from tests.harness import install
from tests.support.environments import server_command, write

_REPACK = """
    require 'fileutils'; require 'rubygems/package'; require 'tmpdir'
    folder, *names = ARGV
    names.each do |name|
      installed = Gem::Specification.find_by_name(name)
      names.concat(installed.runtime_dependencies.map(&:name) - names)
      Dir.mktmpdir do |work|
        Dir.chdir(work) do
          FileUtils.mkdir(%w[lib bin])
          paths = installed.full_require_paths.select { |path| File.directory?(path) }
          # Debian keeps some gems' files on Ruby's own load path.
          loose = paths.empty? ? $LOAD_PATH.flat_map { |path| Dir["#{path}/#{name}{,.rb}"] } : []
          FileUtils.cp_r(paths.map { |path| "#{path}/." } + loose, 'lib')
          programs = installed.executables.select { |program| File.file?(installed.bin_file(program)) }
          programs.each { |program| FileUtils.cp(installed.bin_file(program), 'bin') }
          spec = Gem::Specification.new(name, installed.version) do |gem|
            gem.summary = gem.author = name
            gem.files, gem.executables = Dir['**/*'].select { |file| File.file?(file) }, programs
            installed.runtime_dependencies.each { |needed| gem.add_dependency(needed.name, needed.requirement.as_list) }
          end
          Gem::Package.build(spec, true, false, "#{folder}/#{spec.file_name}")
        end
      end
    end
"""


def cache_installed(project, *names):
    """Packs this machine's copies of these gems, and of those that they need."""
    server_command("ruby")
    if "sinatra" in names:
        install.require("tilt")
    _ruby(project, _REPACK, *names)


def cache_own(project, name, version, code):
    """A gem with one file, which `require NAME` loads."""
    server_command("ruby")
    source = write(project.with_name(f"{project.name}-{name}-{version}"), {f"lib/{name}.rb": code})
    script = """
        require 'rubygems/package'
        folder, source, name, version = ARGV
        Dir.chdir(source)
        spec = Gem::Specification.new(name, version) { |gem| gem.summary = gem.author = name; gem.files = Dir['*/*'] }
        Gem::Package.build(spec, true, false, "#{folder}/#{spec.file_name}")
    """
    _ruby(project, script, source, name, version)


def lock(project):
    """`bundle lock` does not look in vendor/cache, so this installs to a folder that is thrown away."""
    with tempfile.TemporaryDirectory() as folder:
        variables = os.environ | {"BUNDLE_PATH": folder, "BUNDLE_SILENCE_ROOT_WARNING": "1"}
        subprocess.run(["bundle", "install", "--local", "--quiet"], cwd=project, env=variables, check=True, timeout=120)


def _ruby(project, script, *arguments):
    folder = project.absolute() / "vendor" / "cache"
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["ruby", "-e", script, folder, *arguments], check=True, stdout=subprocess.DEVNULL, timeout=120)
