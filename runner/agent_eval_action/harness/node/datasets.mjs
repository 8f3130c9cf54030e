// The items that a script is given, and what is known of where they came from.
import { job } from "./channel.mjs";
import { serverOf } from "./clients.mjs";
import { client } from "./sdk.mjs";
import { SetupError } from "./values.mjs";

/** The datasets fetched from Langfuse, by id. */
export const datasets = new Map();
/** Langfuse does not know these, so they cannot be linked to a dataset run. */
export const fileItemIds = new Set();

export function installDatasets() {
  const { get } = client.DatasetManager.prototype;
  client.DatasetManager.prototype.get = async function (name, options) {
    if (!serverOf(this.langfuseClient)) {
      throw new SetupError(
        `The dataset \`${name}\` would come from Langfuse, and there are no keys. Set LANGFUSE_PUBLIC_KEY ` +
          "and LANGFUSE_SECRET_KEY, or give a CSV, JSON, JSONL or YAML file.",
      );
    }
    // Any time is a version, so the time of reading names what an unpinned run saw.
    const version = options?.version ?? new Date().toISOString();
    const dataset = await get.call(this, name, { fetchItemsPageSize: 100, ...options });
    datasets.set(dataset.id, { name, id: dataset.id, version });
    return dataset;
  };
}

export const datasetVersion = job.dataset_version ? new Date(job.dataset_version).toISOString() : undefined;

/** The job's items, from a file or from Langfuse, or undefined if the script brings its own. */
export async function jobItems(langfuse) {
  if (job.items) return job.items.map(fileItem);
  if (!job.dataset_name) return undefined;
  try {
    return (await langfuse.dataset.get(job.dataset_name, { version: datasetVersion })).items;
  } catch (error) {
    if (error instanceof SetupError) throw error;
    if (error.statusCode === 404) {
      throw new SetupError(
        `Langfuse has no dataset named \`${job.dataset_name}\`. Check the name and the project.`,
      );
    }
    const where = `${serverOf(langfuse).url} (${error.statusCode ?? error.message})`;
    throw new SetupError(
      `Could not fetch the dataset \`${job.dataset_name}\` from ${where}. Try again later.`,
    );
  }
}

function fileItem({ expected_output, ...item }) {
  fileItemIds.add(item.id);
  return expected_output === undefined ? item : { ...item, expectedOutput: expected_output };
}
